/* Reading a thread's bins, from that thread or another. */
#ifndef MPOOL_HEAP_BINS_H
#define MPOOL_HEAP_BINS_H

#include "heap/cache.h"

#define MPOOL_BIN_FROZEN ((intptr_t)1 << 62) /* added to `bottom` */

static inline mpool_cache_t *mpool_cache_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, mpool_cache_t, link);
}

static inline intptr_t mpool_bin_bottom(const mpool_bin_t *bin)
{
    return MPOOL_LOAD(bin->bottom) & ~MPOOL_BIN_FROZEN;
}

/* A pop that is about to fail leaves `top` below `bottom`. */
static inline size_t mpool_bin_count(const mpool_bin_t *bin)
{
    intptr_t bytes = MPOOL_ACQUIRE(bin->top) - mpool_bin_bottom(bin);
    return bytes > 0 ? (size_t)(bytes / MPOOL_BIN_STEP) : 0;
}

static inline mpool_block_t *mpool_bin_blocks(const mpool_bin_t *bin)
{
    return (mpool_block_t *)mpool_bin_bottom(bin);
}

#endif
