/* How much the threads' caches hold. */
#include "heap/bins.h"

/* Spans can't change under the lock, so a large block's entry leads to one even as it is replaced.
 */
static uint64_t bytes_in(const mpool_bin_t *bin, size_t size_class, size_t count)
{
    if (size_class < MPOOL_CLASSES || count == 0)
        return count * mpool_class_size(size_class);
    mpool_block_t large = {.state =
                               __atomic_load_n(&mpool_bin_blocks(bin)->state, __ATOMIC_RELAXED)};
    return mpool_span_of_single(&large)->size;
}

uint64_t mpool_heap_cached_bytes(mpool_heap_t *heap)
{
    uint64_t bytes = 0;
    MPOOL_LIST_EACH (at, &heap->caches) {
        const mpool_bin_t *bins = mpool_cache_of(at)->bins;
        for (size_t size_class = 0; size_class < MPOOL_NO_CLASS; size_class++) {
            if (bins[size_class].length)
                bytes +=
                    bytes_in(&bins[size_class], size_class, mpool_bin_count(&bins[size_class]));
        }
    }
    return bytes;
}

void mpool_cache_count(const mpool_cache_t *cache, mpool_stats_t *stats)
{
    for (size_t size_class = 0; size_class < MPOOL_NO_CLASS; size_class++) {
        const mpool_bin_t *bin = &cache->bins[size_class];
        size_t count = mpool_bin_count(bin);
        stats->allocations += MPOOL_LOAD(bin->pops);
        stats->live_blocks -= count;
        stats->in_use -= bytes_in(bin, size_class, count);
    }
}
