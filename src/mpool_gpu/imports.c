/* Opened segments, cached by their IPC handle, which the driver never gives to two allocations. */
#include "mpool_gpu/sharing.h"
#include "util/error.h"
#include "util/list.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mpool_list_t link;
    mpool_ticket_t ticket;
    mpool_device_t device; /* retained */
    CUdeviceptr base;
    bool own; /* this process exported it, and the driver refuses to open those */
    size_t open_blocks;
} import_t;

/* A forked child fails before it would take this. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mpool_list_t imports = MPOOL_LIST_INIT(imports);

static import_t *import_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, import_t, link);
}

static void close_import(import_t *import)
{
    if (!import->own) {
        mpool_visit_t visit;
        mpool_device_enter_to_free(&import->device, &visit);
        mpool_cuda.cuIpcCloseMemHandle(import->base);
        mpool_device_leave(&visit);
    }
    mpool_device_release(&import->device);
    mpool_list_remove(&import->link);
    free(import);
}

/* Also closes what the exporter has since replaced at the same address. */
static import_t *find_cached(const mpool_ticket_t *ticket, int ordinal)
{
    MPOOL_LIST_EACH (at, &imports) {
        import_t *import = import_of(at);
        const mpool_ticket_t *old = &import->ticket;
        if (old->exporter != ticket->exporter || old->base >= ticket->base + ticket->size ||
            ticket->base >= old->base + old->size)
            continue;
        bool same = memcmp(&old->ipc, &ticket->ipc, sizeof old->ipc) == 0;
        if (same && import->device.ordinal == ordinal)
            return import;
        if (!same && import->open_blocks == 0)
            close_import(import);
    }
    return NULL;
}

static mpool_status_t open_segment(import_t *import)
{
    mpool_status_t status = mpool_device_retain(&import->device);
    if (status != MPOOL_OK || import->own)
        return status;
    mpool_visit_t visit;
    status = mpool_device_enter(&import->device, true, &visit);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuIpcOpenMemHandle, &import->base, import->ticket.ipc,
                            CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    mpool_device_leave(&visit);
    if (status != MPOOL_OK)
        mpool_device_release(&import->device);
    return status;
}

static mpool_status_t open_locked(const import_t *wanted, import_t **opened)
{
    *opened = find_cached(&wanted->ticket, wanted->device.ordinal);
    if (*opened)
        return MPOOL_OK;
    import_t *import = malloc(sizeof *import);
    if (!import)
        return MPOOL_FAIL_METADATA();
    *import = *wanted;
    mpool_status_t status = open_segment(import);
    if (status != MPOOL_OK) {
        free(import);
        return status;
    }
    mpool_list_append(&imports, &import->link);
    *opened = import;
    return MPOOL_OK;
}

mpool_status_t mpool_gpu_open(const mpool_gpu_handle_t *handle, int device, void **ptr,
                              size_t *size)
{
    import_t wanted = {0};
    mpool_status_t status =
        ptr ? mpool_ticket_read(handle, &wanted.ticket)
            : MPOOL_FAIL(MPOOL_ERR_INVALID, "the place for the pointer is NULL");
    if (status == MPOOL_OK)
        status = mpool_device_find(device, &wanted.device);
    if (status != MPOOL_OK)
        return status;
    wanted.own = mpool_gpu_exports_include(&wanted.ticket);
    wanted.base = wanted.ticket.base;
    import_t *import = NULL;
    pthread_mutex_lock(&lock);
    status = open_locked(&wanted, &import);
    if (import) {
        import->open_blocks++;
        *ptr = (void *)(import->base + wanted.ticket.offset);
        if (size)
            *size = wanted.ticket.block_size;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

mpool_status_t mpool_gpu_close(void *ptr)
{
    mpool_status_t status = mpool_cuda_check_process();
    if (status != MPOOL_OK)
        return status;
    bool found = false;
    pthread_mutex_lock(&lock);
    MPOOL_LIST_EACH (at, &imports) {
        import_t *import = import_of(at);
        found = import->open_blocks && (CUdeviceptr)ptr - import->base < import->ticket.size;
        if (found && --import->open_blocks == 0 && import->own)
            close_import(import);
        if (found)
            break;
    }
    pthread_mutex_unlock(&lock);
    return found ? MPOOL_OK
                 : MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "%p is not open through mpool_gpu_open", ptr);
}

mpool_status_t mpool_gpu_close_idle(void)
{
    mpool_status_t status = mpool_cuda_check_process();
    if (status != MPOOL_OK)
        return status;
    pthread_mutex_lock(&lock);
    MPOOL_LIST_EACH (at, &imports) {
        if (import_of(at)->open_blocks == 0)
            close_import(import_of(at));
    }
    pthread_mutex_unlock(&lock);
    return MPOOL_OK;
}
