/* The gpu component's `query`, `create` and `open_source`. */
#ifndef MPOOL_GPU_CREATE_H
#define MPOOL_GPU_CREATE_H

#include <mpool/component.h>

mpool_status_t mpool_gpu_query(const mpool_request_t *request);
mpool_status_t mpool_gpu_create(const mpool_request_t *request, mpool_module_t **module);
mpool_status_t mpool_gpu_open_source(const mpool_request_t *request, mpool_source_t *source);

/* Turns device=current into a number. */
bool mpool_gpu_resolve_device(char *value);

#define MPOOL_GPU_HANDLE_TAG "mpoolg1"
extern const mpool_sharing_t mpool_gpu_sharing;

#endif
