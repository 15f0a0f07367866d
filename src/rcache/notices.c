/* From a memory hook to the cache, without malloc or a lock, and in bounded space. */
#include "rcache/cache.h"

enum {
    EMPTY,
    FILLING,
    FULL
};

/* Most releases are of memory that was never registered, and need not disturb the hits. */
static bool may_concern(mpool_rcache_t *cache, uintptr_t start, uintptr_t end)
{
    unsigned long seen = cache->painting;
    return seen % 2 || mpool_rcache_first_in(cache, start, end) || cache->painting != seen;
}

static bool leave_notice(mpool_rcache_t *cache, uintptr_t start, uintptr_t end)
{
    for (mpool_notice_t *notice = cache->notices; notice < cache->notices + MPOOL_NOTICES;
         notice++) {
        int empty = EMPTY;
        if (MPOOL_LOAD(notice->state) == EMPTY &&
            atomic_compare_exchange_strong(&notice->state, &empty, FILLING)) {
            notice->start = start;
            notice->end = end;
            notice->state = FULL;
            return true;
        }
    }
    return false;
}

mpool_status_t mpool_rcache_hear(const mpool_event_t *event, void *arg)
{
    mpool_rcache_t *cache = arg;
    uintptr_t end = mpool_rcache_end_of(event->base, event->size);
    if (!may_concern(cache, (uintptr_t)event->base, end))
        return MPOOL_OK;
    if (cache->overflowed || !leave_notice(cache, (uintptr_t)event->base, end))
        cache->overflowed = true;
    cache->announced++;
    mpool_unpinner_wake(&cache->unpinner);
    return MPOOL_OK;
}

void mpool_rcache_apply_notices(mpool_rcache_t *cache)
{
    unsigned long announced = cache->announced;
    if (atomic_exchange(&cache->overflowed, false))
        cache->stats.invalidations +=
            mpool_rcache_drop_range(cache, 0, mpool_rcache_end_of(NULL, SIZE_MAX));
    for (mpool_notice_t *notice = cache->notices; notice < cache->notices + MPOOL_NOTICES;
         notice++) {
        if (MPOOL_ACQUIRE(notice->state) == FULL) {
            cache->stats.invalidations +=
                mpool_rcache_drop_range(cache, notice->start, notice->end);
            notice->state = EMPTY;
        }
    }
    cache->applied = announced;
}
