/* What one module is asked to be, and what a heap says of itself in return. */
#ifndef MPOOL_POOL_REQUEST_H
#define MPOOL_POOL_REQUEST_H

#include "param/hints.h"
#include "pool/pool.h"

/* How a module takes its memory; all zeros for one without a heap. */
typedef struct {
    uint64_t unit;  /* of its segments, or of its blocks if it is fixed */
    uint64_t limit; /* 0 for none */
    bool fixed;
} mpool_shape_t;

struct mpool_request {
    mpool_options_t options;
    unsigned range_capabilities; /* of the options' range */
    mpool_hints_t hints;         /* without the base's own */
    mpool_t *pool;               /* only while the module is made */
    const char *component;

    /* Set by the heap that is made for the request, if there is one. */
    mpool_module_t *heap;
    mpool_shape_t shape;
    struct mpool_vacancy *vacancy;
};

/*
 * The bytes that a hint stands for, whichever type its component declares it with. A share is of
 * `capacity`, and fails if that is 0. Without the hint, `*bytes` stays.
 */
mpool_status_t mpool_request_bytes(const mpool_request_t *request, const char *key,
                                   uint64_t capacity, uint64_t *bytes);

/* Fails if the hint `size` leaves no room for one segment. */
mpool_status_t mpool_request_check_size(uint64_t size, size_t granularity);

#endif
