#include "base/block.h"
#include "mpool_gpu/pool.h"
#include "mpool_gpu/sharing.h"
#include "util/error.h"
#include "util/os.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MAGIC "mpoolg1"

_Static_assert(sizeof(mpool_ticket_t) == sizeof(mpool_gpu_handle_t), "a ticket fills a handle");

typedef struct {
    mpool_list_t link;
    uint64_t serial;
    CUdeviceptr base;
    mpool_device_t device; /* retained */
    bool adopted;
} export_t;

/* A forked child fails before it would take this. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mpool_list_t exports = MPOOL_LIST_INIT(exports);
static uint64_t this_process, last_serial;

uint64_t mpool_ticket_checksum(const mpool_ticket_t *ticket)
{
    uint64_t sum = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < offsetof(mpool_ticket_t, checksum); i++)
        sum = (sum ^ ((const unsigned char *)ticket)[i]) * UINT64_C(0x100000001b3);
    return sum;
}

mpool_status_t mpool_ticket_read(const mpool_gpu_handle_t *handle, mpool_ticket_t *ticket)
{
    if (handle)
        memcpy(ticket, handle, sizeof *ticket);
    if (!handle || memcmp(ticket->magic, MAGIC, sizeof MAGIC) != 0 ||
        ticket->checksum != mpool_ticket_checksum(ticket) || ticket->offset > ticket->size ||
        ticket->block_size > ticket->size - ticket->offset)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "that is no handle from mpool_gpu_export, or it is "
                                             "damaged; send all of its 128 bytes");
    return mpool_cuda_check_process();
}

static export_t *export_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, export_t, link);
}

static export_t *find_locked(const mpool_ticket_t *ticket)
{
    MPOOL_LIST_EACH (at, &exports) {
        if (ticket->exporter == this_process && export_of(at)->serial == ticket->serial)
            return export_of(at);
    }
    return NULL;
}

bool mpool_gpu_exports_include(const mpool_ticket_t *ticket)
{
    pthread_mutex_lock(&lock);
    bool found = find_locked(ticket);
    pthread_mutex_unlock(&lock);
    return found;
}

static bool adopt_locked(CUdeviceptr base)
{
    MPOOL_LIST_EACH (at, &exports) {
        if (export_of(at)->base == base)
            return export_of(at)->adopted = true;
    }
    return false;
}

bool mpool_gpu_exports_adopt(const void *base)
{
    pthread_mutex_lock(&lock);
    bool adopted = adopt_locked((CUdeviceptr)base);
    pthread_mutex_unlock(&lock);
    return adopted;
}

static mpool_status_t describe(const mpool_device_t *device, const void *ptr,
                               mpool_ticket_t *ticket)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    mpool_visit_t visit;
    mpool_status_t status = mpool_device_enter(device, true, &visit);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuMemGetAddressRange, &base, &size, (CUdeviceptr)ptr);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuIpcGetMemHandle, &ticket->ipc, base);
    mpool_device_leave(&visit);
    ticket->base = base;
    ticket->size = size;
    ticket->offset = (CUdeviceptr)ptr - base;
    return status;
}

static void record(export_t *export, mpool_ticket_t *ticket)
{
    pthread_mutex_lock(&lock);
    if (!this_process && getrandom(&this_process, sizeof this_process, 0) < 0)
        this_process = mpool_os_milliseconds() << 22 | (uint64_t)getpid();
    ticket->exporter = this_process;
    ticket->serial = export->serial = ++last_serial;
    export->base = ticket->base;
    mpool_list_append(&exports, &export->link);
    pthread_mutex_unlock(&lock);
    ticket->checksum = mpool_ticket_checksum(ticket);
}

mpool_status_t mpool_gpu_export(const void *ptr, mpool_gpu_handle_t *handle)
{
    if (!ptr || !handle)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "mpool_gpu_export needs a block, and a place for its handle");
    mpool_gpu_pool_t *gpu = NULL;
    mpool_status_t status = mpool_gpu_pool_of(NULL, ptr, &gpu);
    if (status != MPOOL_OK)
        return status;
    if (!gpu->shareable)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "this pool's blocks can't be exported; make it with shareable=yes");
    mpool_ticket_t ticket = {.magic = MAGIC, .block_size = mpool_usable_size(ptr)};
    if (ticket.block_size == 0)
        return mpool_fail_not_a_block(ptr);
    export_t *export = calloc(1, sizeof *export);
    if (!export)
        return MPOOL_FAIL_METADATA();
    export->device = gpu->memory.device;
    status = describe(&export->device, ptr, &ticket);
    if (status != MPOOL_OK || (status = mpool_device_retain(&export->device)) != MPOOL_OK) {
        free(export);
        return status;
    }
    record(export, &ticket);
    memcpy(handle, &ticket, sizeof ticket);
    return MPOOL_OK;
}

mpool_status_t mpool_gpu_withdraw(const mpool_gpu_handle_t *handle)
{
    mpool_ticket_t ticket;
    mpool_status_t status = mpool_ticket_read(handle, &ticket);
    if (status != MPOOL_OK)
        return status;
    pthread_mutex_lock(&lock);
    export_t *export = find_locked(&ticket);
    if (export)
        mpool_list_remove(&export->link);
    bool last_of_adopted = export && export->adopted && !adopt_locked(export->base);
    pthread_mutex_unlock(&lock);
    if (!export)
        return MPOOL_FAIL(MPOOL_ERR_NOT_FOUND,
                          "that export was withdrawn already, or is another process's");
    if (last_of_adopted) {
        mpool_visit_t visit;
        mpool_device_enter_to_free(&export->device, &visit);
        mpool_cuda.cuMemFree(export->base);
        mpool_device_leave(&visit);
    }
    mpool_device_release(&export->device);
    free(export);
    return MPOOL_OK;
}
