/* Giving back the free pages between blocks. */
#ifndef MPOOL_HEAP_GAPS_H
#define MPOOL_HEAP_GAPS_H

#include "heap/heap_internal.h"

typedef struct {
    uint64_t bytes;     /* it stops at this much, taking the largest gaps first */
    mpool_run_t within; /* MPOOL_ALL_PAGES, or the only pages to look at */
    bool only_stale;    /* spares what was freed in this period or the last, and idle segments */
    bool for_good;      /* punches them out, to make room for a segment */
} mpool_gaps_plan_t;

/*
 * Without the lock; true if any went. Lazy memory is discarded, and other memory punched out if the
 * source can. Pinned memory stays.
 */
bool mpool_gaps_release(mpool_heap_t *heap, mpool_gaps_plan_t plan);

#endif
