/* A module over one fixed range, for components that take all their memory at once. */
#ifndef MPOOL_HEAP_RANGE_H
#define MPOOL_HEAP_RANGE_H

#include <mpool/component.h>

typedef struct {
    void *base;
    size_t size;
    size_t unit; /* a power of two */
    size_t default_align;
    unsigned capabilities;
    const char *remedy; /* what to raise when it is full */
    mpool_copy_fn copy;
    mpool_zero_fn zero;
    void (*close)(void *arg); /* gives the range back; not called if creation fails */
    void *arg;
} mpool_range_t;

mpool_status_t mpool_range_create(mpool_t *pool, const mpool_range_t *range,
                                  mpool_module_t **module);

/* What a pool's module was made with, or NULL if it is of another kind. */
const mpool_range_t *mpool_range_of(const mpool_t *pool);

#endif
