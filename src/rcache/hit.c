/* mpool_rcache_get() and mpool_rcache_put(), without a lock when they hit. */
#include "rcache/cache.h"
#include "util/os.h"

static MPOOL_THREAD_LOCAL unsigned thread_number;

MPOOL_INLINE size_t this_shard(const mpool_rcache_t *cache)
{
    return thread_number & (cache->regions.shard_count - 1);
}

static MPOOL_NOINLINE void reap(mpool_rcache_t *cache, mpool_region_t *region)
{
    mpool_rcache_lock(cache);
    mpool_rcache_reap(cache, region);
    mpool_rcache_unlock(cache);
}

MPOOL_INLINE void release(mpool_rcache_t *cache, mpool_region_t *region, size_t shard)
{
    mpool_region_shard(region, shard)->holds--;
    if (MPOOL_UNLIKELY(region->state != MPOOL_REGION_CACHED))
        reap(cache, region);
}

/* In this order: a release moves from the monitor to a notice, and from there to the state. */
MPOOL_INLINE bool is_current(mpool_rcache_t *cache, mpool_region_t *region,
                             const mpool_monitor_t *drained)
{
    mpool_monitor_t *monitor = MPOOL_LOAD(region->monitor);
    return (monitor == drained || mpool_monitor_is_drained(monitor)) &&
           !mpool_rcache_has_notices(cache) && region->state <= MPOOL_REGION_PARKED;
}

/* `drained` is a monitor that the caller has just drained, or NULL. */
MPOOL_INLINE bool find(mpool_rcache_t *cache, uintptr_t start, size_t size, unsigned access,
                       const mpool_monitor_t *drained, mpool_region_t **found)
{
    mpool_region_t *region = mpool_radix_get_page(cache->root, start);
    if (MPOOL_UNLIKELY(!region))
        return false;
    size_t shard = this_shard(cache);
    mpool_shard_t *own = mpool_region_shard(region, shard);
    __builtin_prefetch(region);
    own->holds++;
    if (MPOOL_UNLIKELY(region->state > MPOOL_REGION_PARKED || start < region->start ||
                       start >= region->end || size - 1 >= region->end - start ||
                       (access & ~region->access) || !is_current(cache, region, drained))) {
        release(cache, region, shard);
        return false;
    }
    uint64_t hits = MPOOL_LOAD(cache->hits[shard].count) + 1;
    MPOOL_STORE(cache->hits[shard].count, hits);
    MPOOL_STORE(own->last_use, MPOOL_LOAD(cache->clock) + 1 + hits % (MPOOL_CLOCK_STEP / 2));
    *found = region;
    return true;
}

static MPOOL_NOINLINE mpool_status_t get_slowly(mpool_rcache_t *cache, void *addr, size_t size,
                                                unsigned access, mpool_region_t **region)
{
    static atomic_uint threads;
    uintptr_t start = (uintptr_t)addr;
    if (!cache || !region || !addr || size == 0 ||
        mpool_rcache_end_of(addr, size) - start != size || start > mpool_rcache_end_of(addr, size))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "can't register %zu bytes at %p; give a cache, a range of at least one "
                          "byte, and a place for the region",
                          size, addr);
    while (!thread_number)
        thread_number = ++threads;
    const mpool_region_t *there = mpool_radix_get_page(cache->root, start);
    mpool_monitor_t *monitor = there ? there->monitor : cache->monitor;
    if (!there && !mpool_monitor_is_drained(monitor) &&
        mpool_rcache_is_in_a_pool(start, start + size))
        monitor = &mpool_no_monitor;
    if (mpool_rcache_sync_monitor(cache, monitor) && there) {
        mpool_rcache_catch_up(cache);
        if (find(cache, start, size, access, monitor, region))
            return MPOOL_OK;
    }
    size_t page = mpool_os_page_size();
    return mpool_rcache_register(cache, mpool_round_down(start, page),
                                 mpool_round_up(start + size, page), access, this_shard(cache),
                                 region);
}

mpool_status_t mpool_rcache_get(mpool_rcache_t *cache, void *addr, size_t size, unsigned access,
                                mpool_region_t **region)
{
    if (MPOOL_LIKELY(cache && region && thread_number) &&
        find(cache, (uintptr_t)addr, size, access, NULL, region))
        return MPOOL_OK;
    return get_slowly(cache, addr, size, access, region);
}

void mpool_rcache_put(mpool_rcache_t *cache, mpool_region_t *region)
{
    if (MPOOL_LIKELY(cache && region))
        release(cache, region, this_shard(cache));
}
