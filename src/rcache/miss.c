/* A miss: merge with what overlaps, watch, make room, pin. */
#include "pool/address_map.h"
#include "rcache/cache.h"
#include "rcache/registrar.h"
#include "util/error.h"
#include "util/os.h"

typedef struct {
    uintptr_t start, end;
    unsigned access;
} extent_t;

static extent_t merged_with_overlaps(mpool_rcache_t *cache, extent_t wanted)
{
    extent_t merged = wanted;
    for (const mpool_region_t *region;
         (region = mpool_rcache_first_in(cache, wanted.start, wanted.end));
         wanted.start = region->end)
        merged = (extent_t){mpool_min(merged.start, region->start),
                            mpool_max(merged.end, region->end), merged.access | region->access};
    return merged;
}

static bool has_room(const mpool_rcache_t *cache, size_t size)
{
    return cache->order.count < cache->max_regions && cache->stats.bytes + size <= cache->max_bytes;
}

static bool make_room(mpool_rcache_t *cache, size_t size)
{
    while (!has_room(cache, size)) {
        if (size > cache->max_bytes || !mpool_rcache_evict(cache))
            return false;
    }
    return true;
}

/* Puts a held, unpinned region in the place of those that it overlaps. */
static mpool_region_t *open_region(mpool_rcache_t *cache, extent_t wanted, bool merge, size_t shard)
{
    mpool_rcache_lock(cache);
    mpool_region_t *region =
        mpool_radix_prepare(&cache->tree) ? mpool_regions_take(&cache->regions) : NULL;
    if (region) {
        extent_t extent = merge ? merged_with_overlaps(cache, wanted) : wanted;
        if (extent.end - extent.start > cache->max_bytes)
            extent = wanted;
        region->start = extent.start;
        region->end = extent.end;
        region->access = extent.access;
        mpool_region_shard(region, shard)->holds++;
        region->state = MPOOL_REGION_PINNING;
        /* As one change, so that no release slips through while its pages are in neither. */
        mpool_rcache_begin_change(cache);
        mpool_rcache_drop_range(cache, extent.start, extent.end);
        mpool_rcache_paint(cache, region, region);
        mpool_rcache_end_change(cache);
    }
    mpool_rcache_unlock(cache);
    return region;
}

/* Our own pools tell of every release, whatever their memory is. */
static bool watch(mpool_monitor_t *monitor, const mpool_region_t *region)
{
    mpool_owner_t owner;
    return mpool_monitor_watch(monitor, (void *)region->start, region->end - region->start) ||
           (monitor != &mpool_no_monitor &&
            mpool_address_map_find((void *)region->start, NULL, &owner) &&
            region->end <= (uintptr_t)owner.base + owner.size);
}

static bool evict_bytes(mpool_rcache_t *cache, size_t size)
{
    mpool_rcache_lock(cache);
    uint64_t before = cache->stats.bytes;
    while (before - cache->stats.bytes < size && mpool_rcache_evict(cache))
        continue;
    bool unpins = cache->to_unpin != NULL;
    mpool_rcache_unlock(cache);
    return unpins;
}

typedef struct {
    const mpool_rcache_t *cache;
    unsigned long ended_before;
} unpins_t;

static bool has_ended_more(const void *arg)
{
    const unpins_t *unpins = arg;
    return unpins->cache->unpins_ended != unpins->ended_before;
}

/* What another thread has evicted stays pinned until its `unpin`, which may wait for us, returns.
 */
static bool others_made_room(mpool_rcache_t *cache, unsigned long ended_before, uint64_t *deadline)
{
    uint64_t now = mpool_os_nanoseconds();
    *deadline = *deadline ? *deadline : now + MPOOL_PATIENCE;
    return cache->unpins_begun != ended_before && now < *deadline &&
           mpool_wait(has_ended_more, &(unpins_t){cache, ended_before}, *deadline - now);
}

static mpool_status_t pin(mpool_rcache_t *cache, mpool_region_t *region, bool will_be_kept,
                          uint64_t *deadline)
{
    size_t size = region->end - region->start;
    if (will_be_kept) {
        mpool_rcache_lock(cache);
        make_room(cache, size);
        mpool_rcache_unlock(cache);
    }
    for (;;) {
        unsigned long ended = cache->unpins_ended;
        mpool_status_t status = mpool_registrar_pin(&cache->registrar, (void *)region->start, size,
                                                    region->access, &region->key);
        if (status != MPOOL_ERR_NO_MEMORY)
            return status;
        if (!evict_bytes(cache, size) && !others_made_room(cache, ended, deadline))
            return status;
    }
}

static void close_region(mpool_rcache_t *cache, mpool_region_t *region, bool pinned,
                         const mpool_monitor_t *watcher, size_t shard)
{
    size_t size = region->end - region->start;
    mpool_rcache_lock(cache);
    region->pinned = pinned;
    mpool_region_shard(region, shard)->holds -= !pinned;
    cache->stats.misses += pinned;
    if (pinned && watcher == cache->monitor && region->state == MPOOL_REGION_PINNING &&
        make_room(cache, size) &&
        mpool_order_add(&cache->order, region, mpool_rcache_tick(cache))) {
        cache->stats.bytes += size;
        region->state = MPOOL_REGION_CACHED;
    } else {
        cache->stats.uncached += pinned;
        if (region->state == MPOOL_REGION_PINNING)
            mpool_rcache_drop(cache, region);
        mpool_rcache_reap(cache, region);
    }
    mpool_rcache_unlock(cache);
}

mpool_status_t mpool_rcache_register(mpool_rcache_t *cache, uintptr_t start, uintptr_t end,
                                     unsigned access, size_t shard, mpool_region_t **region)
{
    mpool_saved_error_t saved = mpool_error_save();
    uint64_t deadline = 0;
    /* A merged region may fail where the request alone would not: its neighbour is read-only. */
    for (bool merge = true;; merge = false) {
        mpool_region_t *made = open_region(cache, (extent_t){start, end, access}, merge, shard);
        if (!made)
            return mpool_error_conclude(saved, MPOOL_FAIL_METADATA());
        bool merged = made->start != start || made->end != end || made->access != access;
        mpool_monitor_t *monitor = cache->monitor;
        bool watched = watch(monitor, made);
        mpool_status_t status = pin(cache, made, watched, &deadline);
        close_region(cache, made, status == MPOOL_OK, watched ? monitor : NULL, shard);
        if (status == MPOOL_OK)
            *region = made;
        if (status == MPOOL_OK || !merged)
            return mpool_error_conclude(saved, status);
    }
}
