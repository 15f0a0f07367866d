/* The gpu component's `query` and `create`. */
#ifndef MPOOL_GPU_CREATE_H
#define MPOOL_GPU_CREATE_H

#include <mpool/component.h>

mpool_status_t mpool_gpu_query(const mpool_request_t *request);
mpool_status_t mpool_gpu_create(const mpool_request_t *request, mpool_module_t **module);

#endif
