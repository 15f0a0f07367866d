/*
 * How much each bin may hold. A bin grows when it overflows, while the cache's budget lasts. All
 * bins shrink by half now and then, so that sizes no longer in use make way.
 */
#include "heap/cache.h"

#include "heap/depot.h"
#include "heap/retention.h"

#define MOST_BLOCKS 2048U
#define REFUSALS_BEFORE_SHRINKING 4096U
#define REFILLS_PER_CHECK 4096U
#define TICKS_BEFORE_SHRINKING 16U
/* Bins larger than this leave an eighth of the budget to the others. */
#define SMALL_BIN (256 * MPOOL_KIB)

mpool_cache_t mpool_null_cache;
mpool_thread_t mpool_no_thread;
MPOOL_THREAD_LOCAL mpool_thread_t *mpool_this_thread = &mpool_no_thread;

static size_t count_of(const mpool_bin_t *bin)
{
    return ((uint32_t)(uintptr_t)bin->top - bin->bottom) / sizeof *bin->top;
}

static size_t capacity_of(const mpool_bin_t *bin)
{
    return (bin->limit - bin->bottom) / sizeof *bin->top;
}

static mpool_block_t *blocks_of(const mpool_bin_t *bin)
{
    return bin->top ? bin->top - count_of(bin) : NULL;
}

static void set_capacity(mpool_cache_t *cache, size_t size_class, size_t capacity)
{
    mpool_bin_t *bin = &cache->bins[size_class];
    MPOOL_ASSERT(count_of(bin) <= capacity && capacity <= MOST_BLOCKS);
    cache->capacity_bytes += (capacity - capacity_of(bin)) * mpool_class_size(size_class);
    bin->limit = bin->bottom + (uint32_t)(capacity * sizeof *bin->top);
}

/* The oldest go, since the newest are the likeliest to be in the CPU's caches. */
static void keep_newest(mpool_cache_t *cache, size_t size_class, size_t keep)
{
    mpool_bin_t *bin = &cache->bins[size_class];
    size_t count = count_of(bin);
    if (count <= keep)
        return;
    mpool_block_t *blocks = blocks_of(bin);
    mpool_depot_put(cache->arena, size_class, blocks, count - keep);
    memmove(blocks, bin->top - keep, keep * sizeof *blocks);
    bin->top = blocks + keep;
}

static bool shrink_bins(mpool_cache_t *cache, bool to_nothing)
{
    mpool_heap_t *heap = cache->arena->heap;
    uint64_t blocks_before = heap->out_blocks;
    for (size_t size_class = 0; size_class < MPOOL_CLASSES && cache->capacity_bytes; size_class++) {
        mpool_bin_t *bin = &cache->bins[size_class];
        if (capacity_of(bin) == 0)
            continue;
        size_t capacity = to_nothing ? 0 : capacity_of(bin) / 2;
        keep_newest(cache, size_class, capacity);
        set_capacity(cache, size_class, capacity);
    }
    cache->refusals = 0;
    return heap->out_blocks != blocks_before;
}

bool mpool_cache_empty(mpool_cache_t *cache)
{
    return shrink_bins(cache, true);
}

static void grow_bin(mpool_cache_t *cache, size_t size_class)
{
    mpool_bin_t *bin = &cache->bins[size_class];
    size_t size = mpool_class_size(size_class);
    size_t old_capacity = capacity_of(bin);
    uint64_t budget = cache->arena->heap->cache_budget;
    size_t capacity = size_class < MPOOL_SLAB_CLASSES
                          ? mpool_max(2 * old_capacity, mpool_slab_bytes(size) / size)
                          : old_capacity + old_capacity / 4 + 1;
    capacity = mpool_min(capacity, MOST_BLOCKS);
    budget -= capacity * size > SMALL_BIN ? budget / 8 : 0;
    if (cache->capacity_bytes + (capacity - old_capacity) * size > budget) {
        /* A bin that has its fair share already has no claim on the others. */
        if (old_capacity * size < budget / 16 && ++cache->refusals == REFUSALS_BEFORE_SHRINKING)
            shrink_bins(cache, false);
        return;
    }
    size_t count = count_of(bin);
    /* One to spare, so that leak checkers see a full bin's `top` point into the array. */
    mpool_block_t *blocks = mpool_metadata_grow(blocks_of(bin), count * sizeof *blocks,
                                                (capacity + 1) * sizeof *blocks);
    if (!blocks)
        return;
    *bin = (mpool_bin_t){blocks + count, (uint32_t)(uintptr_t)blocks,
                         (uint32_t)(uintptr_t)(blocks + old_capacity)};
    set_capacity(cache, size_class, capacity);
}

static mpool_taken_t take_blocks(mpool_arena_t *arena, const mpool_cut_t *cut, size_t in_depot,
                                 mpool_block_t *blocks, size_t *count)
{
    if (in_depot) {
        *count = mpool_min(in_depot, *count / 2 + 1);
        mpool_depot_take(arena, cut->size_class, blocks, *count);
        return MPOOL_TAKEN;
    }
    mpool_taken_t taken = mpool_central_take(arena, cut, blocks, count);
    return taken == MPOOL_NO_ROOM && mpool_depots_empty(arena->heap)
               ? mpool_central_take(arena, cut, blocks, count)
               : taken;
}

mpool_taken_t mpool_cache_refill(mpool_cache_t *cache, mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_block_t *block)
{
    MPOOL_ASSERT_HELD(MPOOL_LOCK_HEAP);
    size_t in_depot = cut->span_align == MPOOL_PAGE ? mpool_depot_count(arena, cut->size_class) : 0;
    mpool_bin_t *bin = cache ? &cache->bins[cut->size_class] : &mpool_null_cache.bins[0];
    size_t capacity = capacity_of(bin);
    if (cache && capacity < MOST_BLOCKS &&
        (in_depot > capacity + 1 || (capacity + 2) * cut->size <= cut->span_bytes))
        grow_bin(cache, cut->size_class);
    size_t room = bin->top ? capacity_of(bin) - count_of(bin) : 0;
    size_t count = mpool_max(room, 1);
    mpool_taken_t taken = take_blocks(arena, cut, in_depot, room ? bin->top : block, &count);
    if (taken == MPOOL_NO_ROOM || taken == MPOOL_NO_METADATA)
        return taken;
    if (room) {
        bin->top += count - 1;
        *block = *bin->top;
    }
    if (cache)
        cache->until_tick_at_overflow = 0;
    mpool_heap_t *heap = arena->heap;
    heap->out_at_refill = ++heap->allocations % REFILLS_PER_CHECK ? heap->out_bytes : UINT64_MAX;
    return taken;
}

/* A few cached blocks would hold on to every segment of a pool that is being emptied. */
static bool is_draining(mpool_cache_t *cache)
{
    bool only_frees = cache->until_tick_at_overflow == cache->until_tick;
    cache->until_tick_at_overflow = cache->until_tick;
    return only_frees && mpool_segments_are_sparse(cache->arena->heap);
}

void mpool_cache_overflow(mpool_cache_t *cache, mpool_heap_t *heap, size_t size_class,
                          mpool_block_t block)
{
    MPOOL_ASSERT_HELD(MPOOL_LOCK_HEAP);
    MPOOL_STORE(*block.state, 0);
    mpool_bin_t *bin = cache ? &cache->bins[size_class] : &mpool_null_cache.bins[0];
    if (cache && is_draining(cache))
        mpool_cache_empty(cache);
    else if (cache && size_class != MPOOL_NO_CLASS && capacity_of(bin) < MOST_BLOCKS)
        grow_bin(cache, size_class);
    if (!cache || !bin->top || capacity_of(bin) == 0) {
        if (cache && size_class != MPOOL_NO_CLASS)
            mpool_depot_put(cache->arena, size_class, &block, 1);
        else
            mpool_central_give(heap, &block, 1);
        return;
    }
    if (count_of(bin) == capacity_of(bin))
        keep_newest(cache, size_class, capacity_of(bin) / 2);
    *bin->top++ = block;
}

void *mpool_cache_signal(void *result)
{
    mpool_this_thread->busy = false; /* again, but now ordered before the signal */
    mpool_signal();
    return result;
}

void *mpool_cache_tick(mpool_cache_t *cache, void *block)
{
    mpool_heap_t *heap = cache->arena->heap;
    cache->until_tick = MPOOL_CACHE_TICK;
    cache->ticks++;
    mpool_cache_leave(mpool_this_thread);
    mpool_cache_done(mpool_this_thread, NULL);
    mpool_mutex_lock(&heap->lock);
    heap->out_at_refill = UINT64_MAX;
    if (cache->ticks % TICKS_BEFORE_SHRINKING == 0)
        shrink_bins(cache, false);
    mpool_heap_unlock(heap, false);
    return block;
}

static uint64_t allocations_of(const mpool_cache_t *cache)
{
    return (cache->ticks + 1) * MPOOL_CACHE_TICK - cache->until_tick;
}

void mpool_cache_destroy(mpool_cache_t *cache)
{
    cache->arena->heap->allocations += allocations_of(cache);
    mpool_list_remove(&cache->link);
    for (size_t size_class = 0; size_class < MPOOL_CLASSES; size_class++)
        mpool_metadata_free(blocks_of(&cache->bins[size_class]));
    mpool_metadata_free(cache);
}

void mpool_cache_count(const mpool_cache_t *cache, mpool_stats_t *stats)
{
    stats->allocations += allocations_of(cache);
    for (size_t size_class = 0; size_class < MPOOL_CLASSES; size_class++) {
        size_t count = count_of(&cache->bins[size_class]);
        stats->live_blocks -= count;
        stats->in_use -= count * mpool_class_size(size_class);
    }
}
