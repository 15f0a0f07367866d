/* A gpu pool's module: a heap, and in front of it the blocks that streams have freed. */
#ifndef MPOOL_GPU_POOL_H
#define MPOOL_GPU_POOL_H

#include "mpool_gpu/memory.h"
#include "mpool_gpu/pending.h"

typedef struct {
    mpool_module_t module;
    mpool_module_t *heap;
    mpool_gpu_memory_t memory;
    bool shareable;
    mpool_pending_t pending;
} mpool_gpu_pool_t;

/* Fills in `module`, once `heap` is there. Its `finalize` closes and frees all of the pool. */
void mpool_gpu_pool_wrap(mpool_gpu_pool_t *gpu);

/* A NULL pool is the owner of `ptr` or, without one, the default pool. `*top` is its outermost
 * module. */
mpool_status_t mpool_gpu_pool_of(mpool_t *pool, const void *ptr, mpool_module_t **top,
                                 mpool_gpu_pool_t **gpu);

#endif
