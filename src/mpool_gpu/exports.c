#include "mpool_gpu/create.h"
#include "mpool_gpu/pool.h"
#include "mpool_gpu/sharing.h"
#include "util/block_errors.h"
#include "util/hash.h"
#include "util/os.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

_Static_assert(sizeof(mpool_handle_contents_t) == sizeof(mpool_gpu_handle_t), "it fills a handle");

typedef struct {
    mpool_list_t link;
    uint64_t serial;
    CUdeviceptr base;
    mpool_device_t device; /* retained */
    bool adopted;
} export_t;

/* Under MPOOL_LOCK_COMPONENT. */
static mpool_list_t exports = MPOOL_LIST_INIT(exports);
static uint64_t this_process, last_serial;

uint64_t mpool_handle_contents_checksum(const mpool_handle_contents_t *contents)
{
    return mpool_hash_bytes(contents, offsetof(mpool_handle_contents_t, checksum));
}

mpool_status_t mpool_handle_contents_read(const mpool_gpu_handle_t *handle,
                                          mpool_handle_contents_t *contents)
{
    if (handle)
        memcpy(contents, handle, sizeof *contents);
    if (!handle ||
        memcmp(contents->magic, MPOOL_GPU_HANDLE_TAG, sizeof MPOOL_GPU_HANDLE_TAG) != 0 ||
        contents->checksum != mpool_handle_contents_checksum(contents) ||
        contents->offset > contents->size ||
        contents->block_size > contents->size - contents->offset)
        return MPOOL_FAIL_NOT_A_HANDLE();
    return mpool_cuda_check_process();
}

static export_t *export_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, export_t, link);
}

static export_t *find_locked(const mpool_handle_contents_t *contents)
{
    MPOOL_LIST_EACH (at, &exports) {
        if (contents->exporter == this_process && export_of(at)->serial == contents->serial)
            return export_of(at);
    }
    return NULL;
}

bool mpool_gpu_exports_include(const mpool_handle_contents_t *contents)
{
    mpool_lock(MPOOL_LOCK_COMPONENT);
    bool found = find_locked(contents);
    mpool_unlock(MPOOL_LOCK_COMPONENT);
    return found;
}

/* A reset gives the addresses out again, in a context with a new id. */
static bool adopt_locked(const mpool_device_t *device, CUdeviceptr base)
{
    MPOOL_LIST_EACH (at, &exports) {
        if (export_of(at)->base == base && export_of(at)->device.context_id == device->context_id)
            return export_of(at)->adopted = true;
    }
    return false;
}

bool mpool_gpu_exports_adopt(const mpool_device_t *device, const void *base)
{
    mpool_lock(MPOOL_LOCK_COMPONENT);
    bool adopted = adopt_locked(device, (CUdeviceptr)base);
    mpool_unlock(MPOOL_LOCK_COMPONENT);
    return adopted;
}

static mpool_status_t describe(const mpool_device_t *device, const void *ptr,
                               mpool_handle_contents_t *contents)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    mpool_visit_t visit;
    mpool_status_t status = mpool_device_enter(device, true, &visit);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuMemGetAddressRange, &base, &size, (CUdeviceptr)ptr);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuIpcGetMemHandle, &contents->ipc, base);
    mpool_device_leave(&visit);
    contents->base = base;
    contents->size = size;
    contents->offset = (CUdeviceptr)ptr - base;
    return status;
}

static void record(export_t *export, mpool_handle_contents_t *contents)
{
    mpool_lock(MPOOL_LOCK_COMPONENT);
    if (!this_process && getrandom(&this_process, sizeof this_process, 0) < 0)
        this_process = mpool_os_milliseconds() << 22 | (uint64_t)getpid();
    contents->exporter = this_process;
    contents->serial = export->serial = ++last_serial;
    export->base = contents->base;
    mpool_list_append(&exports, &export->link);
    mpool_unlock(MPOOL_LOCK_COMPONENT);
    contents->checksum = mpool_handle_contents_checksum(contents);
}

mpool_status_t mpool_gpu_export(const void *ptr, mpool_gpu_handle_t *handle)
{
    if (!ptr || !handle)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "mpool_gpu_export needs a block, and a place for its handle");
    MPOOL_DEFER_CANCELLATION;
    mpool_module_t *top = NULL;
    mpool_gpu_pool_t *gpu = NULL;
    mpool_status_t status = mpool_gpu_pool_of(NULL, ptr, &top, &gpu);
    if (status != MPOOL_OK)
        return status;
    if (!gpu->shareable)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "this pool's blocks can't be exported; make it with shareable=yes");
    mpool_handle_contents_t contents = {.magic = MPOOL_GPU_HANDLE_TAG,
                                        .block_size = mpool_usable_size(ptr)};
    if (contents.block_size == 0)
        return MPOOL_FAIL_NOT_A_BLOCK(ptr);
    export_t *export = mpool_metadata_alloc(sizeof *export);
    if (!export)
        return MPOOL_FAIL_METADATA();
    export->device = gpu->memory.device;
    status = describe(&export->device, ptr, &contents);
    if (status != MPOOL_OK || (status = mpool_device_retain(&export->device)) != MPOOL_OK) {
        mpool_metadata_free(export);
        return status;
    }
    record(export, &contents);
    memcpy(handle, &contents, sizeof contents);
    return MPOOL_OK;
}

mpool_status_t mpool_gpu_withdraw(const mpool_gpu_handle_t *handle)
{
    MPOOL_DEFER_CANCELLATION;
    mpool_handle_contents_t contents;
    mpool_status_t status = mpool_handle_contents_read(handle, &contents);
    if (status != MPOOL_OK)
        return status;
    mpool_lock(MPOOL_LOCK_COMPONENT);
    export_t *export = find_locked(&contents);
    if (export)
        mpool_list_remove(&export->link);
    bool last_of_adopted =
        export && export->adopted && !adopt_locked(&export->device, export->base);
    mpool_unlock(MPOOL_LOCK_COMPONENT);
    if (!export)
        return MPOOL_FAIL(MPOOL_ERR_NOT_FOUND,
                          "that export was withdrawn already, or is another process's");
    if (last_of_adopted && !mpool_device_is_gone(&export->device)) {
        mpool_visit_t visit;
        mpool_device_enter_to_free(&export->device, &visit);
        MPOOL_CU(cuMemFree, export->base);
        mpool_device_leave(&visit);
    }
    mpool_device_release(&export->device);
    mpool_metadata_free(export);
    return MPOOL_OK;
}
