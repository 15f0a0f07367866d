/* Blocks that other processes open, through the driver's legacy IPC handles. */
#ifndef MPOOL_GPU_SHARING_H
#define MPOOL_GPU_SHARING_H

#include "mpool_gpu/driver.h"

#include <mpool/gpu.h>

/* What a mpool_gpu_handle_t holds. */
typedef struct {
    char magic[8];
    uint64_t exporter;   /* a process, by a random number */
    uint64_t serial;     /* of the export */
    uint64_t base, size; /* of the segment, in the exporter */
    uint64_t offset, block_size;
    CUipcMemHandle ipc;
    uint64_t checksum;
} mpool_handle_contents_t;

uint64_t mpool_handle_contents_checksum(const mpool_handle_contents_t *contents);
mpool_status_t mpool_handle_contents_read(const mpool_gpu_handle_t *handle,
                                          mpool_handle_contents_t *contents);

/* Whether this process made the handle, and has not withdrawn it. */
bool mpool_gpu_exports_include(const mpool_handle_contents_t *contents);

/* A pool is done with this allocation. True if it is exported; the last withdrawal frees it. */
bool mpool_gpu_exports_adopt(const mpool_device_t *device, const void *base);

#endif
