/* <mpool/share.h>: finds the component that a block or a handle belongs to. */
#include "base/runtime.h"
#include "util/block_errors.h"
#include "util/error.h"

#include <mpool/share.h>

/* A component's tables last as long as the process, so the result outlives the runtime. */
static mpool_status_t sharing_of(const mpool_handle_t *handle, const mpool_sharing_t **found)
{
    mpool_runtime_t *runtime = NULL;
    mpool_status_t status = mpool_runtime_enter(&runtime);
    if (status != MPOOL_OK)
        return status;
    MPOOL_ENTRY_EACH (entry, &runtime->registry) {
        const mpool_sharing_t *sharing = entry->component.sharing;
        if (handle && sharing && strncmp((const char *)handle->bytes, sharing->tag, 8) == 0)
            *found = sharing;
    }
    mpool_runtime_leave();
    return *found ? MPOOL_OK : MPOOL_FAIL_NOT_A_HANDLE();
}

/* Exports with a `handle`, and closes without. MPOOL_ERR_NOT_SUPPORTED if it is no component's. */
static mpool_status_t offer_to_each(void *ptr, mpool_handle_t *handle)
{
    MPOOL_DEFER_CANCELLATION;
    mpool_runtime_t *runtime = NULL;
    mpool_status_t status = mpool_runtime_enter(&runtime);
    if (status != MPOOL_OK)
        return status;
    mpool_saved_error_t saved = mpool_error_save();
    status = MPOOL_ERR_NOT_SUPPORTED;
    MPOOL_ENTRY_EACH (entry, &runtime->registry) {
        const mpool_sharing_t *sharing = entry->component.sharing;
        if (sharing && status == MPOOL_ERR_NOT_SUPPORTED)
            status = handle ? sharing->export_block(ptr, handle) : sharing->close(ptr);
    }
    mpool_runtime_leave();
    return mpool_error_conclude(saved, status);
}

mpool_status_t mpool_export(const void *ptr, mpool_handle_t *handle)
{
    if (!ptr || !handle)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "mpool_export needs a block, and a place for its handle");
    if (!mpool_usable_size(ptr))
        return MPOOL_FAIL_NOT_A_BLOCK(ptr);
    mpool_status_t status = offer_to_each((void *)ptr, handle);
    return status != MPOOL_ERR_NOT_SUPPORTED
               ? status
               : MPOOL_FAIL(status,
                            "this pool's blocks can't be exported; make it with shareable=yes");
}

mpool_status_t mpool_withdraw(const mpool_handle_t *handle)
{
    MPOOL_DEFER_CANCELLATION;
    const mpool_sharing_t *sharing = NULL;
    mpool_status_t status = sharing_of(handle, &sharing);
    return sharing ? sharing->withdraw(handle) : status;
}

mpool_status_t mpool_open(const mpool_handle_t *handle, int device, void **ptr, size_t *size)
{
    MPOOL_DEFER_CANCELLATION;
    if (!ptr)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the place for the pointer is NULL");
    const mpool_sharing_t *sharing = NULL;
    size_t unwanted = 0;
    mpool_status_t status = sharing_of(handle, &sharing);
    return sharing ? sharing->open(handle, device, ptr, size ? size : &unwanted) : status;
}

mpool_status_t mpool_close(void *ptr)
{
    mpool_status_t status = offer_to_each(ptr, NULL);
    return status != MPOOL_ERR_NOT_SUPPORTED
               ? status
               : MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "%p is not open through mpool_open", ptr);
}
