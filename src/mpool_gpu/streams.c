/* mpool_gpu_alloc() and mpool_gpu_free(). */
#include "mpool_gpu/pool.h"
#include "util/block_errors.h"

#include <mpool/gpu.h>

/* Asking about capture comes first, since it is the one call that never breaks one. */
static mpool_status_t enter_stream(mpool_gpu_pool_t *gpu, mpool_stream_t *stream,
                                   mpool_visit_t *visit)
{
    mpool_status_t status = mpool_device_enter(&gpu->memory.device, false, visit);
    if (status != MPOOL_OK)
        return status;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = mpool_cuda.cuStreamIsCapturing(stream->handle, &capture);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
        (result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE))
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the stream is being captured, and a graph's addresses must outlive it; "
                          "use mpool_alloc, and free the block once the graph is destroyed");
    status = mpool_cuda_status("cuStreamIsCapturing", result);
    return status == MPOOL_OK ? MPOOL_CUDA(cuStreamGetId, stream->handle, &stream->id) : status;
}

static mpool_status_t alloc_on(mpool_module_t *top, size_t size, size_t align, unsigned flags,
                               mpool_stream_t *stream, void **block)
{
    mpool_status_t status =
        top->stream_alloc(top, size, align ? align : top->default_align, flags, stream, block);
    if (status == MPOOL_OK && (flags & MPOOL_ALLOC_ZERO) &&
        (status = MPOOL_CUDA(cuMemsetD8Async, (CUdeviceptr)*block, 0, size, stream->handle)) !=
            MPOOL_OK)
        top->stream_free(top, *block, stream);
    return status;
}

void *mpool_gpu_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags, void *stream)
{
    mpool_module_t *top = NULL;
    mpool_gpu_pool_t *gpu = NULL;
    if (mpool_check_alloc_args(align, flags) != MPOOL_OK || size == 0 ||
        mpool_gpu_pool_of(pool, NULL, &top, &gpu) != MPOOL_OK)
        return NULL;
    mpool_stream_t on = {.handle = stream};
    mpool_visit_t visit;
    void *block = NULL;
    mpool_status_t status = enter_stream(gpu, &on, &visit);
    if (status == MPOOL_OK)
        status = alloc_on(top, size, align, flags, &on, &block);
    mpool_device_leave(&visit);
    return status == MPOOL_OK ? block : NULL;
}

mpool_status_t mpool_gpu_free(mpool_t *pool, void *ptr, void *stream)
{
    mpool_module_t *top = NULL;
    mpool_gpu_pool_t *gpu = NULL;
    mpool_status_t status = ptr ? mpool_gpu_pool_of(pool, ptr, &top, &gpu) : MPOOL_OK;
    if (!gpu)
        return status;
    mpool_stream_t on = {.handle = stream};
    mpool_visit_t visit;
    status = enter_stream(gpu, &on, &visit);
    if (status == MPOOL_OK)
        status = top->stream_free(top, ptr, &on);
    mpool_device_leave(&visit);
    return status;
}
