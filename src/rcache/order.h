/* Cached regions in a binary heap, by when each was last known to be used. */
#ifndef MPOOL_RCACHE_ORDER_H
#define MPOOL_RCACHE_ORDER_H

#include "rcache/region.h"

typedef struct {
    uint64_t used;
    mpool_region_t *region;
} mpool_order_entry_t;

/* All zeros is empty. `entries[0]` is the oldest. */
typedef struct {
    mpool_order_entry_t *entries;
    size_t count, capacity;
} mpool_order_t;

bool mpool_order_add(mpool_order_t *order, mpool_region_t *region, uint64_t used);
void mpool_order_update(mpool_order_t *order, mpool_region_t *region, uint64_t used);
void mpool_order_remove(mpool_order_t *order, const mpool_region_t *region);

#endif
