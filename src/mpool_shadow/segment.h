/* One segment that UCX has registered. With UCX absent, every call declines. */
#ifndef MPOOL_SHADOW_SEGMENT_H
#define MPOOL_SHADOW_SEGMENT_H

#include <mpool/heap.h>
#include <mpool/symheap.h>
#include <stdbool.h>

typedef struct {
    mpool_module_t module; /* wraps the heap over it, to offer `memory` */
    mpool_ucx_memory_t memory;
    bool owns_context;
    mpool_copy_fn copy;
    mpool_zero_fn zero;
    void *arg;
    mpool_source_t source;  /* for placement hints */
    mpool_segment_t mapped; /* by that source, where UCX could not allocate such memory */
} mpool_ucx_segment_t;

/* Loads nothing. */
mpool_status_t mpool_ucx_check(void);

/*
 * `memory` has the size, and may have a context and a base. With `allocate`, UCX provides
 * the memory, at that base if there is one.
 */
mpool_status_t mpool_ucx_segment_open(mpool_ucx_segment_t *segment, bool allocate);
void mpool_ucx_segment_close(const mpool_ucx_segment_t *segment);

#endif
