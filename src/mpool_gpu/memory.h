/* One pool's memory from the driver: separate allocations, or granules mapped into addresses. */
#ifndef MPOOL_GPU_MEMORY_H
#define MPOOL_GPU_MEMORY_H

#include "mpool_gpu/driver.h"

#include <mpool/heap.h>

/* The driver takes device memory in pieces of this size, and aligns larger requests to it. */
#define MPOOL_GPU_GRANULE (2 * MPOOL_MIB)

/* In the order of the hint's choices. */
typedef enum {
    MPOOL_GPU_DEVICE,
    MPOOL_GPU_MANAGED,
    MPOOL_GPU_HOST
} mpool_gpu_type_t;

typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding)
    mpool_device_t device;
    mpool_gpu_type_t type;
    CUstream stream;      /* for zeroing; it never waits for the default stream */
    CUstream copy_stream; /* it does, since that work may still be writing the block that moves */
    bool has_preference, prefetches; /* for managed memory */
    CUdevice preferred;
    CUmemAllocationProp granules;
    size_t granule;
    void *fixed;
} mpool_gpu_memory_t;

/* `memory` has its device and type. Retains the context. */
mpool_status_t mpool_gpu_memory_open(mpool_gpu_memory_t *memory);
void mpool_gpu_memory_close(mpool_gpu_memory_t *memory);

mpool_status_t mpool_gpu_memory_free_bytes(const mpool_gpu_memory_t *memory, size_t *bytes);

/* One allocation as a segment, or the end of such a one. */
mpool_status_t mpool_gpu_map_separately(void *memory, mpool_segment_t *segment);
void mpool_gpu_unmap_separately(void *memory, const mpool_segment_t *segment);

/* Allocates `memory->fixed`, which closing frees. */
mpool_status_t mpool_gpu_memory_fix(mpool_gpu_memory_t *memory, size_t size);

/* Each has finished when it returns. */
mpool_status_t mpool_gpu_copy(void *memory, void *to, const void *from, size_t size);
mpool_status_t mpool_gpu_zero(void *memory, void *block, size_t size);

/* These fill in how a source maps and unmaps. */
void mpool_gpu_separate_source(mpool_source_t *source);
mpool_status_t mpool_gpu_growing_source(mpool_gpu_memory_t *memory, mpool_source_t *source);

#endif
