/* mpool_alloc() and mpool_free(): a hit in the thread's cache, or a jump to the general path. */
#include "base/block.h"
#include "heap/alloc.h"
#include "heap/cache.h"
#include "heap/page_map.h"

#include <sched.h>

/* One test for "a power of two, and at most a page". */
MPOOL_INLINE bool is_plain(size_t align)
{
    return !((align | -MPOOL_PAGE) & (align - 1));
}

/* A large block, a slot that is far or depends on the CPU, or a miss. */
static MPOOL_NOINLINE void *alloc_otherwise(mpool_t *pool, size_t size, size_t align,
                                            unsigned flags)
{
    size_t slot = pool && !flags ? MPOOL_ACQUIRE(pool->cache_slot) : MPOOL_NO_SLOT;
    if (slot == MPOOL_SLOT_BY_CPU) {
        size_t cpu = (size_t)sched_getcpu();
        slot = cpu < pool->cpu_count ? pool->cpu_slots[cpu] : MPOOL_NO_SLOT;
    }
    mpool_cache_t *cache = mpool_cache_at(slot);
    if (cache && size) {
        align = align ? align : pool->default_align;
        void *block = is_plain(align) ? mpool_cache_pop(cache, size, align) : NULL;
        if (block)
            return block;
    }
    return mpool_block_alloc(pool, size, align, flags);
}

void *mpool_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags)
{
    if (MPOOL_UNLIKELY(!pool) && !(pool = MPOOL_ACQUIRE(mpool_default_pool)))
        return mpool_block_alloc(NULL, size, align, flags);
    size_t default_align = pool->default_align;
    align = align ? align : default_align;
    size_t last = mpool_last_offset(size, align - 1);
    mpool_cache_t *cache = MPOOL_LOAD(mpool_this_thread->slots[MPOOL_LOAD(pool->near_slot)]);
    if (MPOOL_UNLIKELY(flags) || MPOOL_UNLIKELY(!cache) ||
        MPOOL_UNLIKELY(last >= MPOOL_LARGEST_SMALL) || MPOOL_UNLIKELY(!is_plain(align)))
        return alloc_otherwise(pool, size, align, flags);
    uint64_t top = 0;
    const mpool_block_t *block = mpool_bin_pop(&cache->bins[mpool_class_table[last / 16]], &top);
    return MPOOL_LIKELY(block)
               ? mpool_cache_hand_out(cache, block, top, mpool_plain_state(align - 1))
               : mpool_block_alloc(pool, size, align, 0);
}

/* The block is live, and the pool is its own or NULL. */
static MPOOL_NOINLINE mpool_status_t free_otherwise(mpool_t *pool, void *ptr, mpool_span_t *span,
                                                    mpool_state_t *state)
{
    if (!span->segment->arena->heap->is_direct || MPOOL_LOAD(span->pool->state) != MPOOL_POOL_OPEN)
        return mpool_block_free(pool, ptr);
    mpool_heap_free_slowly(span, (mpool_block_t){ptr, state});
    return MPOOL_OK;
}

mpool_status_t mpool_free(mpool_t *pool, void *ptr)
{
    mpool_span_t *span = mpool_page_map_get(ptr);
    if (MPOOL_UNLIKELY(!span) || (MPOOL_UNLIKELY(span->pool != pool) && pool))
        return mpool_block_free(pool, ptr);
    uint64_t index = mpool_span_index(span, ptr);
    if (MPOOL_UNLIKELY(index >= span->blocks) ||
        MPOOL_UNLIKELY(!(MPOOL_LOAD(span->states[index]) & MPOOL_STATE_PLAIN)))
        return mpool_block_free(pool, ptr);
    mpool_state_t *state = &span->states[index];
    mpool_cache_t *cache = MPOOL_LOAD(mpool_this_thread->slots[span->near_slot]);
    if (MPOOL_LIKELY(cache) &&
        MPOOL_LIKELY(mpool_bin_push(&cache->bins[span->size_class], (mpool_block_t){ptr, state})))
        return MPOOL_OK;
    return free_otherwise(pool, ptr, span, state);
}
