/* mpool_alloc() and mpool_free(): a hit in the thread's cache, or a jump to the general path. */
#include "base/block.h"
#include "heap/cache.h"
#include "heap/page_map.h"

#include <sched.h>

static MPOOL_NOINLINE void *alloc_after_miss(mpool_t *pool, size_t size, size_t align)
{
    mpool_cache_done(mpool_this_thread, NULL);
    return mpool_block_alloc(pool, size, align, 0);
}

static MPOOL_NOINLINE mpool_status_t free_after_miss(mpool_t *pool, void *block)
{
    mpool_cache_done(mpool_this_thread, NULL);
    return mpool_block_free(pool, block);
}

static MPOOL_NOINLINE mpool_status_t free_after_hit(void)
{
    mpool_cache_signal(NULL);
    return MPOOL_OK;
}

MPOOL_INLINE void *alloc_from(size_t slot, mpool_t *pool, size_t size, size_t align)
{
    size_t default_align = pool->default_align;
    align = align ? align : default_align;
    size_t align_mask = align - 1;
    size_t last = mpool_last_offset(size, align_mask);
    mpool_thread_t *thread = mpool_this_thread;
    void *block;
    /* One test for "a power of two, and at most a page". */
    if (MPOOL_LIKELY(!((align | -MPOOL_PAGE) & align_mask)) && slot < thread->slot_count &&
        MPOOL_LIKELY(last < (size_t)1 << MPOOL_LARGEST_SHIFT) &&
        mpool_cache_pop(thread, slot, mpool_class_of(last), mpool_plain_state(align_mask), &block))
        return mpool_cache_done(thread, block);
    return alloc_after_miss(pool, size, align);
}

static MPOOL_NOINLINE void *alloc_otherwise(mpool_t *pool, size_t size, size_t align,
                                            unsigned flags)
{
    if (pool && !flags && MPOOL_ACQUIRE(pool->cache_slot) == MPOOL_SLOT_BY_CPU) {
        size_t cpu = (size_t)sched_getcpu();
        if (MPOOL_LIKELY(cpu < pool->cpu_count))
            return alloc_from(pool->cpu_slots[cpu], pool, size, align);
    }
    return mpool_block_alloc(pool, size, align, flags);
}

void *mpool_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags)
{
    if (MPOOL_UNLIKELY(!pool) && !(pool = MPOOL_ACQUIRE(mpool_default_pool)))
        return mpool_block_alloc(NULL, size, align, flags);
    size_t slot = MPOOL_LOAD(pool->cache_slot);
    if (MPOOL_UNLIKELY(flags || slot >= mpool_this_thread->slot_count))
        return alloc_otherwise(pool, size, align, flags);
    return alloc_from(slot, pool, size, align);
}

mpool_status_t mpool_free(mpool_t *pool, void *ptr)
{
    mpool_span_t *span = mpool_page_map_get(ptr);
    if (MPOOL_LIKELY(span) && (MPOOL_LIKELY(span->pool == pool) || !pool)) {
        uint64_t index = mpool_span_index(span, ptr);
        mpool_thread_t *thread = mpool_this_thread;
        if (MPOOL_LIKELY(index < span->blocks) &&
            MPOOL_LIKELY(MPOOL_LOAD(span->states[index]) & MPOOL_STATE_PLAIN) &&
            MPOOL_LIKELY(span->slot < thread->slot_count) &&
            mpool_cache_push(thread, span->slot, span->size_class,
                             (mpool_block_t){ptr, &span->states[index]}))
            return mpool_cache_is_awaited(thread) ? free_after_hit() : MPOOL_OK;
    }
    return free_after_miss(pool, ptr);
}
