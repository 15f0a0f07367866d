/* One segment that UCX has registered. With UCX absent, every call declines. */
#ifndef MPOOL_SHADOW_SEGMENT_H
#define MPOOL_SHADOW_SEGMENT_H

#include <mpool/symheap.h>
#include <stdbool.h>

/* What bases are aligned to where UCX chooses the address, so that offsets agree everywhere. */
#define MPOOL_SEGMENT_ALIGN ((size_t)2 << 20)

typedef struct {
    mpool_ucx_memory_t memory;
    bool owns_context;
    mpool_copy_fn copy;
    mpool_zero_fn zero;
    void *arg;
} mpool_ucx_segment_t;

/* Loads nothing. */
mpool_status_t mpool_ucx_check(void);

/*
 * Under the runtime lock. `memory` has the size, and may have a context and a base. With
 * `allocate`, UCX provides the memory, at that base if there is one.
 */
mpool_status_t mpool_ucx_segment_open(mpool_ucx_segment_t *segment, bool allocate);
void mpool_ucx_segment_close(const mpool_ucx_segment_t *segment);

/* A peer's key. */
mpool_status_t mpool_ucx_key_unpack(void *endpoint, const void *packed, void **key);
mpool_status_t mpool_ucx_key_pointer(void *key, uint64_t address, void **direct);
void mpool_ucx_key_destroy(void *key);

#endif
