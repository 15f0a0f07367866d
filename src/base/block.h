/* Calls on a block, for any module. The heap's fast path handles the common cases before these. */
#ifndef MPOOL_BASE_BLOCK_H
#define MPOOL_BASE_BLOCK_H

#include "base/pool.h"

mpool_status_t mpool_block_check_request(size_t align, unsigned flags);
void *mpool_block_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags);
mpool_status_t mpool_block_free(mpool_t *pool, void *block);

/* The same on a pool that has been checked, with its fallback and without its audit. */
mpool_status_t mpool_backend_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags,
                                   void **block);
mpool_status_t mpool_backend_free(mpool_t *pool, const mpool_backend_t *backend, void *block);
mpool_status_t mpool_backend_realloc(mpool_t *pool, const mpool_backend_t *backend, void *block,
                                     size_t size, void **resized);

/* Check before allocating the target, so that a full pool gives the same answer. */
mpool_status_t mpool_block_check_copy(const mpool_module_t *ops);
mpool_status_t mpool_block_copy(const mpool_module_t *ops, mpool_module_t *module, void *to,
                                const void *from, size_t size);

/* Resizes by allocating in `to`, copying and freeing in `from`, which must have `inspect`. */
mpool_status_t mpool_block_move(const mpool_module_t *from_ops, mpool_module_t *from,
                                mpool_module_t *to, void *block, size_t size, void **moved);

/* The `realloc` of a module of ours that has `resize` and `inspect`. */
mpool_status_t mpool_block_resize_or_move(mpool_module_t *module, void *block, size_t size,
                                          void **resized);

/* The errors that modules share. */
mpool_status_t mpool_fail_not_a_block(const void *pointer);
mpool_status_t mpool_fail_lent(const void *block);
mpool_status_t mpool_fail_not_in_one_block(const void *base, size_t size);

/* The `release_memory` of a module that keeps nothing about other memory. */
mpool_status_t mpool_release_needs_nothing(mpool_module_t *module, void *base, size_t size);

#endif
