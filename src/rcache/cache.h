/*
 * The registration cache's shared state. A hit and a release take no lock. A release only leaves
 * a notice; hits stop until the next call that takes the lock has applied it. `pin` and `unpin`
 * run without the lock.
 */
#ifndef MPOOL_RCACHE_CACHE_H
#define MPOOL_RCACHE_CACHE_H

#include "monitor/monitor.h"
#include "rcache/order.h"
#include "rcache/unpinner.h"
#include "util/metadata.h"
#include "util/radix.h"
#include "util/wait.h"

#define MPOOL_NOTICES 256U
#define MPOOL_CLOCK_STEP (UINT64_C(1) << 24)

typedef struct {
    atomic_int state; /* see notices.c */
    uintptr_t start, end;
} mpool_notice_t;

struct mpool_rcache { // NOLINT(clang-analyzer-optin.performance.Padding): grouped by who writes
    /* Read by every hit. */
    atomic_ulong announced, applied; /* notices */
    _Atomic uint64_t clock;          /* moves on with each miss; a shard's hits count in between */
    mpool_regions_t regions;
    struct {
        _Alignas(MPOOL_CACHE_LINE) _Atomic uint64_t count; /* may lose one where threads share it */
    } hits[MPOOL_MOST_SHARDS];

    mpool_registrar_t registrar;
    uint64_t max_regions, max_bytes, alignment;
    _Atomic(mpool_monitor_t *) monitor;
    _Atomic(mpool_monitor_t *) backup; /* for what Open MPI's hooks can't watch; or NULL */
    mpool_unpinner_t unpinner;
    bool may_switch_monitor;

    atomic_ulong painting; /* odd while the tree changes */
    atomic_bool overflowed;
    atomic_bool ending; /* set under the lock; nothing would unpin a later region */
    atomic_ulong unpins_begun, unpins_ended; /* batches */
    mpool_notice_t notices[MPOOL_NOTICES];

    mpool_mutex_t lock; /* guards all below, and `regions` */
    bool inherited;     /* over a fork, and not cleared out yet */
    unsigned change_depth;
    mpool_order_t order;
    mpool_region_t *to_unpin;
    mpool_rcache_stats_t stats;
    mpool_radix_t tree; /* from a page to the region that reaches furthest from it */
    mpool_radix_entry_t root[MPOOL_RADIX_PAGE_ROOTS];
};

typedef struct {
    uintptr_t start, end;
    unsigned access;
} mpool_extent_t;

extern const mpool_option_t mpool_rcache_params[];

/* What a cache observes its monitor and the process with. */
mpool_status_t mpool_rcache_hear(const mpool_event_t *event, void *arg);

/* Takes the lock and applies the notices. Unlocking unpins what was dropped meanwhile. */
void mpool_rcache_lock(mpool_rcache_t *cache);
void mpool_rcache_unlock(mpool_rcache_t *cache);

/* Whether all that this monitor has heard is told. It replaces a displaced one. Without the lock.
 */
bool mpool_rcache_sync_monitor(mpool_rcache_t *cache, mpool_monitor_t *monitor);

/* Whether the range is in memory that a pool mapped, which reports its own releases. */
bool mpool_rcache_is_in_a_pool(uintptr_t start, uintptr_t end);

/* A miss: the region comes back held on this shard. Without the lock. */
mpool_status_t mpool_rcache_register(mpool_rcache_t *cache, uintptr_t start, uintptr_t end,
                                     unsigned access, size_t shard, mpool_region_t **region);

/* The rest run under the lock. */
void mpool_rcache_apply_notices(mpool_rcache_t *cache);

/* What to register for a request: it takes in the neighbours that cost little beside it. */
mpool_extent_t mpool_rcache_merge(mpool_rcache_t *cache, mpool_extent_t wanted);

/* The region that covers all of the extent, if there is one. */
mpool_region_t *mpool_rcache_around(mpool_rcache_t *cache, mpool_extent_t extent);

/* Enters a region in the tree, and drops those inside or around it. False without memory. */
bool mpool_rcache_link(mpool_rcache_t *cache, mpool_region_t *region);

/* Its pages reach at most to `end`. Returns a neighbour that has to be dropped too, for lack of
 * memory; or NULL. */
mpool_region_t *mpool_rcache_unlink(mpool_rcache_t *cache, const mpool_region_t *region,
                                    uintptr_t end);
mpool_region_t *mpool_rcache_first_in(mpool_rcache_t *cache, uintptr_t start, uintptr_t end);

/* Takes a region out of the cache, and has it unpinned unless it is held. */
void mpool_rcache_drop(mpool_rcache_t *cache, mpool_region_t *region);
uint64_t mpool_rcache_drop_range(mpool_rcache_t *cache, uintptr_t start, uintptr_t end);

/* After a put: a parked region goes back in the order, and a loose one may be unpinned. */
void mpool_rcache_reap(mpool_rcache_t *cache, mpool_region_t *region);

/* Drops the least recently used region that nobody holds, looking past at most so many held. */
bool mpool_rcache_evict(mpool_rcache_t *cache, size_t most_held);
uint64_t mpool_rcache_tick(mpool_rcache_t *cache);

MPOOL_INLINE bool mpool_rcache_has_notices(mpool_rcache_t *cache)
{
    return MPOOL_ACQUIRE(cache->announced) != MPOOL_ACQUIRE(cache->applied);
}

static inline void mpool_rcache_catch_up(mpool_rcache_t *cache)
{
    if (mpool_rcache_has_notices(cache)) {
        mpool_rcache_lock(cache);
        mpool_rcache_unlock(cache);
    }
}

/* Changes to the tree may nest, and show to a hook as one. */
static inline void mpool_rcache_begin_change(mpool_rcache_t *cache)
{
    if (cache->change_depth++ == 0)
        cache->painting++;
}

static inline void mpool_rcache_end_change(mpool_rcache_t *cache)
{
    if (--cache->change_depth == 0)
        MPOOL_RELEASE(cache->painting, MPOOL_LOAD(cache->painting) + 1);
}

/* The end of a range, kept within the addresses that the tree has. */
static inline uintptr_t mpool_rcache_end_of(const void *base, size_t size)
{
    uintptr_t limit = MPOOL_RADIX_PAGE_ROOTS << (MPOOL_RADIX_PAGE_SHIFT + MPOOL_RADIX_PAGE_BITS);
    return mpool_min(mpool_min((uintptr_t)base, limit) + mpool_min(size, limit), limit);
}

#endif
