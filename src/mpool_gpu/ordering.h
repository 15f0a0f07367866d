/* Where a block for a stream comes from, and where it goes. docs/gpu.md has the rule. */
#ifndef MPOOL_GPU_ORDERING_H
#define MPOOL_GPU_ORDERING_H

#include "mpool_gpu/pool.h"

/* Without a stream, only memory of which no work is left will do. */
mpool_status_t mpool_ordered_alloc(mpool_gpu_pool_t *gpu, size_t size, size_t align,
                                   const mpool_stream_t *stream, void **block);

/* Without a stream, no queued work uses the block. */
mpool_status_t mpool_ordered_free(mpool_gpu_pool_t *gpu, void *block, const mpool_stream_t *stream);

mpool_status_t mpool_ordered_add_user(mpool_gpu_pool_t *gpu, void *block,
                                      const mpool_stream_t *stream);

/* Gives the heap the chunks that are wholly free, with `waits` once their work is done. */
mpool_status_t mpool_ordered_give_back(mpool_gpu_pool_t *gpu, bool waits);

void mpool_ordered_destroy(mpool_gpu_pool_t *gpu);

#endif
