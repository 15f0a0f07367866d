/* realloc, for every module and layer of ours, out of its other slots. */
#ifndef MPOOL_POOL_RESIZE_H
#define MPOOL_POOL_RESIZE_H

#include <mpool/component.h>

/* The `realloc` of a module that has `resize` and `inspect`. */
mpool_status_t mpool_resize_or_move(mpool_module_t *module, void *block, size_t size,
                                    void **resized);

/* Its second half, which needs only `inspect`: allocates with these flags, copies and frees. */
mpool_status_t mpool_move(mpool_module_t *module, void *block, size_t size, unsigned flags,
                          void **moved);

/* The same as the first, for a module that has a better way to move a block. */
mpool_status_t mpool_resize_or(mpool_module_t *module, void *block, size_t size, void **resized,
                               mpool_status_t (*move)(mpool_module_t *, void *, size_t, void **));

/* The `release_memory` of a module that keeps nothing about other memory. */
static inline mpool_status_t mpool_release_needs_nothing(mpool_module_t *module, void *base,
                                                         size_t size)
{
    (void)module, (void)base, (void)size;
    return MPOOL_OK;
}

#endif
