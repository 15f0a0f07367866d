/* mpool_gpu_alloc() and mpool_gpu_free(). */
#include "base/audit.h"
#include "base/block.h"
#include "mpool_gpu/pool.h"
#include "util/error.h"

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

/* From the heap; when that is full, behind another stream's event; last, by waiting on the host. */
static MPOOL_NOINLINE mpool_status_t take_new(mpool_gpu_pool_t *gpu, size_t size, size_t align,
                                              mpool_stream_t stream, void **block)
{
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    mpool_pending_collect(&gpu->pending);
    mpool_status_t status = gpu->heap->alloc(gpu->heap, size, align, 0, block);
    if (status == MPOOL_ERR_NO_MEMORY) {
        *block = mpool_pending_borrow(&gpu->pending, size, align, stream);
        status = *block ? MPOOL_OK : gpu->module.alloc(&gpu->module, size, align, 0, block);
    }
    if (status == MPOOL_OK)
        mpool_error_restore(&saved);
    return status;
}

static mpool_status_t alloc_on(mpool_gpu_pool_t *gpu, size_t size, size_t align, unsigned flags,
                               mpool_stream_t stream, void **block)
{
    bool sane = size <= SIZE_MAX / 2;
    *block = sane ? mpool_pending_reuse(&gpu->pending, size, align, stream) : NULL;
    mpool_status_t status = *block ? MPOOL_OK : take_new(gpu, size, align, stream, block);
    const mpool_audit_t *audit = gpu->pool->audit;
    if (audit && status == MPOOL_ERR_NO_MEMORY)
        mpool_trace_failure(audit->trace, size, align);
    if (status != MPOOL_OK)
        return status;
    if (audit && !mpool_audit_note_arrival(gpu->pool, *block, size, align, flags))
        status = MPOOL_FAIL_METADATA();
    else if (flags & MPOOL_ALLOC_ZERO)
        status = MPOOL_CUDA(cuMemsetD8Async, (CUdeviceptr)*block, 0, size, stream.handle);
    if (status != MPOOL_OK && audit)
        mpool_audit_note_departure(gpu->pool, *block);
    if (status != MPOOL_OK)
        mpool_pending_add(&gpu->pending, *block, stream);
    return status;
}

void *mpool_gpu_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags, void *stream)
{
    mpool_gpu_pool_t *gpu = NULL;
    if (mpool_block_check_request(align, flags) != MPOOL_OK || size == 0 ||
        mpool_gpu_pool_of(pool, NULL, &gpu) != MPOOL_OK)
        return NULL;
    mpool_stream_t on = {.handle = stream};
    mpool_visit_t visit;
    void *block = NULL;
    mpool_status_t status = enter_stream(gpu, &on, &visit);
    if (status == MPOOL_OK)
        status = alloc_on(gpu, size, align ? align : gpu->module.default_align, flags, on, &block);
    mpool_device_leave(&visit);
    return status == MPOOL_OK ? block : NULL;
}

static mpool_status_t free_audited(mpool_gpu_pool_t *gpu, void *block, mpool_stream_t stream)
{
    size_t size = 0;
    mpool_status_t status = mpool_audit_check_own(gpu->pool, block, &size);
    if (status != MPOOL_OK)
        return status;
    mpool_audit_note_departure(gpu->pool, block);
    status = mpool_pending_add(&gpu->pending, block, stream);
    if (status != MPOOL_OK)
        mpool_audit_note_arrival(gpu->pool, block, size, 0, 0);
    return status;
}

mpool_status_t mpool_gpu_free(mpool_t *pool, void *ptr, void *stream)
{
    mpool_gpu_pool_t *gpu = NULL;
    mpool_status_t status = ptr ? mpool_gpu_pool_of(pool, ptr, &gpu) : MPOOL_OK;
    if (!gpu)
        return status;
    mpool_stream_t on = {.handle = stream};
    mpool_visit_t visit;
    status = enter_stream(gpu, &on, &visit);
    if (status == MPOOL_OK)
        status = gpu->pool->audit ? free_audited(gpu, ptr, on)
                                  : mpool_pending_add(&gpu->pending, ptr, on);
    mpool_device_leave(&visit);
    return status;
}
