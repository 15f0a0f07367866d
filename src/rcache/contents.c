/* Regions leaving the cache: by invalidation, by eviction, and at last through `unpin`. */
#include "rcache/cache.h"
#include "rcache/registrar.h"

void mpool_rcache_paint(mpool_rcache_t *cache, const mpool_region_t *region, mpool_region_t *value)
{
    mpool_rcache_begin_change(cache);
    mpool_radix_paint(&cache->tree, region->start >> MPOOL_RADIX_PAGE_BITS,
                      (region->end - 1) >> MPOOL_RADIX_PAGE_BITS, value);
    mpool_rcache_end_change(cache);
}

mpool_region_t *mpool_rcache_first_in(mpool_rcache_t *cache, uintptr_t start, uintptr_t end)
{
    void *found = NULL;
    if (start < end)
        mpool_radix_find_other(&cache->tree, start >> MPOOL_RADIX_PAGE_BITS,
                               (end - 1) >> MPOOL_RADIX_PAGE_BITS, NULL, &found);
    return found;
}

void mpool_rcache_reap(mpool_rcache_t *cache, mpool_region_t *region)
{
    if (region->state != MPOOL_REGION_LOOSE || mpool_region_is_held(&cache->regions, region))
        return;
    region->state = MPOOL_REGION_SPARE;
    region->next = cache->to_unpin;
    cache->to_unpin = region;
}

/* Either this sees a hit's hold, or that hit sees the new state. */
void mpool_rcache_drop(mpool_rcache_t *cache, mpool_region_t *region)
{
    MPOOL_ASSERT_HELD(MPOOL_LOCK_RCACHE);
    MPOOL_ASSERT(region->state <= MPOOL_REGION_PINNING);
    if (region->state == MPOOL_REGION_CACHED) {
        mpool_order_remove(&cache->order, region);
        cache->stats.bytes -= region->end - region->start;
    }
    region->state = MPOOL_REGION_LOOSE;
    mpool_rcache_paint(cache, region, NULL);
    mpool_rcache_reap(cache, region);
}

uint64_t mpool_rcache_drop_range(mpool_rcache_t *cache, uintptr_t start, uintptr_t end)
{
    uint64_t count = 0;
    for (mpool_region_t *region; (region = mpool_rcache_first_in(cache, start, end)); count++) {
        start = region->end;
        mpool_rcache_drop(cache, region);
    }
    return count;
}

/* A hit stamps its region with the clock and the low bits of its shard's count of hits. */
uint64_t mpool_rcache_tick(mpool_rcache_t *cache)
{
    return atomic_fetch_add(&cache->clock, MPOOL_CLOCK_STEP) + MPOOL_CLOCK_STEP;
}

/* Hits don't touch the order, so it is brought up to date from its old end as far as needed. */
bool mpool_rcache_evict(mpool_rcache_t *cache)
{
    uint64_t now = mpool_rcache_tick(cache);
    while (cache->order.count && cache->order.entries[0].used < now) {
        mpool_order_entry_t oldest = cache->order.entries[0];
        uint64_t used = mpool_region_is_held(&cache->regions, oldest.region)
                            ? now
                            : mpool_region_last_use(&cache->regions, oldest.region);
        if (used <= oldest.used) {
            mpool_rcache_drop(cache, oldest.region);
            cache->stats.evictions++;
            return true;
        }
        mpool_order_update(&cache->order, oldest.region, used);
    }
    return false;
}

static void disown(mpool_region_t *region, void *unused)
{
    (void)unused;
    region->pinned = false;
}

void mpool_rcache_lock(mpool_rcache_t *cache)
{
    mpool_mutex_lock(&cache->lock);
    if (cache->inherited)
        mpool_regions_each(&cache->regions, disown, NULL);
    cache->inherited = false;
    mpool_rcache_apply_notices(cache);
}

void mpool_rcache_unlock(mpool_rcache_t *cache)
{
    mpool_region_t *first = cache->to_unpin;
    cache->to_unpin = NULL;
    if (first)
        cache->unpins_begun++;
    mpool_mutex_unlock(&cache->lock);
    if (!first)
        return;
    for (const mpool_region_t *region = first; region; region = region->next) {
        if (region->pinned)
            mpool_registrar_unpin(&cache->registrar, (void *)region->start,
                                  region->end - region->start, region->key);
    }
    cache->unpins_ended++;
    mpool_signal();
    mpool_mutex_lock(&cache->lock);
    for (mpool_region_t *next = NULL; first; first = next) {
        next = first->next;
        mpool_regions_give(&cache->regions, first);
    }
    mpool_mutex_unlock(&cache->lock);
}
