/* The component's part of <mpool/share.h>. It never starts the driver for a host block. */
#include "mpool_gpu/create.h"

#include <mpool/gpu.h>

_Static_assert(sizeof(mpool_handle_t) == sizeof(mpool_gpu_handle_t), "they have the same bytes");

static mpool_status_t export_block(const void *ptr, mpool_handle_t *handle)
{
    mpool_status_t status = mpool_gpu_export(ptr, (mpool_gpu_handle_t *)handle);
    return status == MPOOL_ERR_UNAVAILABLE ? MPOOL_ERR_NOT_SUPPORTED : status;
}

static mpool_status_t withdraw(const mpool_handle_t *handle)
{
    return mpool_gpu_withdraw((const mpool_gpu_handle_t *)handle);
}

static mpool_status_t open_block(const mpool_handle_t *handle, int device, void **ptr, size_t *size)
{
    return mpool_gpu_open((const mpool_gpu_handle_t *)handle, device, ptr, size);
}

static mpool_status_t close_block(void *ptr)
{
    return mpool_gpu_close(ptr) == MPOOL_OK ? MPOOL_OK : MPOOL_ERR_NOT_SUPPORTED;
}

const mpool_sharing_t mpool_gpu_sharing = {
    sizeof(mpool_sharing_t), MPOOL_GPU_HANDLE_TAG, export_block, withdraw, open_block, close_block};
