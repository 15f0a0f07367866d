/* Stands in for all but component.c in a build without cuda.h. */
#include "mpool_gpu/create.h"

#include <mpool/gpu.h>

mpool_status_t mpool_gpu_close_idle(void)
{
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "mpool was built without cuda.h; rebuild it --with-cuda");
}

#define DECLINE(...) ((void)sizeof((const void *[]){__VA_ARGS__}), mpool_gpu_close_idle())

mpool_status_t mpool_gpu_query(const mpool_request_t *request)
{
    return DECLINE(request);
}

mpool_status_t mpool_gpu_create(const mpool_request_t *request, mpool_module_t **module)
{
    return DECLINE(request, module);
}

mpool_status_t mpool_gpu_open_source(const mpool_request_t *request, mpool_source_t *source)
{
    return DECLINE(request, source);
}

bool mpool_gpu_resolve_device(char *value) // NOLINT(readability-non-const-parameter)
{
    (void)value;
    return false;
}

mpool_status_t mpool_gpu_record_stream(void *ptr, void *stream)
{
    return DECLINE(ptr, stream);
}

mpool_status_t mpool_gpu_prefetch(void *ptr, size_t size, int device, void *stream)
{
    return DECLINE(ptr, &size, &device, stream);
}

void *mpool_gpu_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags, void *stream)
{
    DECLINE(pool, &size, &align, &flags, stream);
    return NULL;
}

mpool_status_t mpool_gpu_free(mpool_t *pool, void *ptr, void *stream)
{
    return DECLINE(pool, ptr, stream);
}

mpool_status_t mpool_gpu_export(const void *ptr, mpool_gpu_handle_t *handle)
{
    return DECLINE(ptr, handle);
}

mpool_status_t mpool_gpu_withdraw(const mpool_gpu_handle_t *handle)
{
    return DECLINE(handle);
}

mpool_status_t mpool_gpu_open(const mpool_gpu_handle_t *handle, int device, void **ptr,
                              size_t *size)
{
    return DECLINE(handle, &device, ptr, size);
}

mpool_status_t mpool_gpu_close(void *ptr)
{
    return DECLINE(ptr);
}
