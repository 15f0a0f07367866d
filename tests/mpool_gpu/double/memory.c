/* Memory. Device addresses lie in a PROT_NONE window, and their contents in the window after it. */
#include "internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANULE ((size_t)2 << 20)
#define GRANULES (DOUBLE_WINDOW / GRANULE)
#define ALLOCATION (NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | ALLOCATES)
#define DEALLOCATION (NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | GIVES_BACK)

typedef enum {
    VACANT,
    ALLOCATED,
    RESERVED,
    OPENED
} use_t;

typedef struct {
    size_t size;
    int references;
    uintptr_t address;
} physical_t;

/* One for each granule; `address`, `size` and `file` describe the whole range that it is in. */
static struct granule {
    uintptr_t address;
    size_t size;
    use_t use;
    int file;
    physical_t *mapped;
    int device;
} granules[GRANULES];

static struct {
    void *base;
    size_t size;
    bool managed;
} host_ranges[4096];

typedef struct {
    pid_t process;
    int file;
    ino_t inode;
    size_t size;
} ipc_t;

static uintptr_t window;

void *double_reach(uintptr_t address)
{
    return window && address - window < DOUBLE_WINDOW ? DOUBLE_VIEW(address) : (void *)address;
}

static struct granule *granule_at(uintptr_t address)
{
    static struct granule outside;
    return window && address - window < DOUBLE_WINDOW ? &granules[(address - window) / GRANULE]
                                                      : &outside;
}

static size_t whole_granules(size_t size)
{
    return (size + GRANULE - 1) / GRANULE * GRANULE;
}

/* The lowest that fit, so that addresses come back as soon as they can. */
static uintptr_t take_addresses(use_t use, size_t size, size_t align, size_t skew, int file)
{
    if (!window)
        window =
            whole_granules((uintptr_t)mmap(NULL, 2 * DOUBLE_WINDOW + GRANULE, PROT_NONE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    size_t count = whole_granules(size + skew) / GRANULE;
    for (size_t end = 0, run = 0; end < GRANULES; end++) {
        bool may_start = !align || (window + end * GRANULE) % align == 0;
        run = granules[end].use == VACANT && (run || may_start) ? run + 1 : 0;
        if (run < count)
            continue;
        uintptr_t address = window + (end + 1 - count) * GRANULE + skew;
        while (run--)
            granules[end - run] =
                (struct granule){address, size, use, file, NULL, double_current_device()};
        cuda_double.objects++;
        return address;
    }
    return 0;
}

static void back(uintptr_t address, size_t size, int access, int file)
{
    int flags = MAP_FIXED | MAP_NORESERVE | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    if (mmap(DOUBLE_VIEW(address / GRANULE * GRANULE), whole_granules(size + address % GRANULE),
             access, flags, file, 0) == MAP_FAILED)
        abort();
}

static void give_addresses(uintptr_t address)
{
    struct granule *first = granule_at(address);
    back(address, first->size, PROT_NONE, -1);
    if (first->file >= 0)
        close(first->file);
    memset(first, 0, whole_granules(first->size + address % GRANULE) / GRANULE * sizeof *first);
    cuda_double.objects--;
}

static bool take_memory(size_t size)
{
    if (size > cuda_double.memory - cuda_double.used)
        return false;
    cuda_double.used += whole_granules(size);
    cuda_double.peak_used =
        cuda_double.used > cuda_double.peak_used ? cuda_double.used : cuda_double.peak_used;
    return true;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total)
{
    BEGIN(NEEDS_CONTEXT);
    *free_bytes = cuda_double.memory - cuda_double.used;
    *total = cuda_double.memory;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    BEGIN(ALLOCATION);
    RULE(size > 0, CUDA_ERROR_INVALID_VALUE);
    if (!take_memory(size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    int file = memfd_create("cuda", MFD_CLOEXEC);
    if (ftruncate(file, (off_t)(size + GRANULE)) != 0)
        abort();
    *address = take_addresses(ALLOCATED, size, 0, cuda_double.misaligns ? 256 : 0, file);
    back(*address, size, PROT_READ | PROT_WRITE, file);
    return CUDA_SUCCESS;
}

static CUresult allocate_on_host(void **base, size_t size, bool managed)
{
    size_t slot = 0;
    while (host_ranges[slot].base)
        slot++;
    if (size > cuda_double.memory)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *mapped =
        mmap(NULL, size + GRANULE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    host_ranges[slot].base = mapped;
    host_ranges[slot].size = size + GRANULE;
    host_ranges[slot].managed = managed;
    *base = (void *)whole_granules((uintptr_t)mapped);
    cuda_double.objects++;
    return CUDA_SUCCESS;
}

static bool free_on_host(uintptr_t base, bool managed)
{
    for (size_t slot = 0; slot < sizeof host_ranges / sizeof host_ranges[0]; slot++) {
        if (whole_granules((uintptr_t)host_ranges[slot].base) == base &&
            host_ranges[slot].managed == managed) {
            munmap(host_ranges[slot].base, host_ranges[slot].size);
            host_ranges[slot].base = NULL;
            cuda_double.objects--;
            return true;
        }
    }
    return false;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    BEGIN(ALLOCATION);
    RULE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, CUDA_ERROR_INVALID_VALUE);
    void *base = NULL;
    CUresult result = allocate_on_host(&base, size, true);
    *address = (CUdeviceptr)base;
    return result;
}

CUresult cuMemHostAlloc(void **base, size_t size, unsigned flags)
{
    (void)flags;
    BEGIN(ALLOCATION);
    return allocate_on_host(base, size, false);
}

CUresult cuMemFreeHost(void *base)
{
    BEGIN(DEALLOCATION);
    double_run_all_streams();
    RULE(free_on_host((uintptr_t)base, false), CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

/* A peer that has the allocation open holds a lock on its file. */
CUresult cuMemFree(CUdeviceptr address)
{
    BEGIN(DEALLOCATION);
    double_run_all_streams();
    if (free_on_host(address, true))
        return CUDA_SUCCESS;
    struct granule *first = granule_at(address);
    RULE(first->use == ALLOCATED && first->address == address, CUDA_ERROR_INVALID_VALUE);
    bool no_peer_has_it_open =
        fcntl(first->file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
    RULE(no_peer_has_it_open, CUDA_ERROR_INVALID_VALUE);
    cuda_double.used -= whole_granules(first->size);
    give_addresses(address);
    return CUDA_SUCCESS;
}

/* Virtual memory management needs no context, so its mappings are not the context's. */
void double_destroy_allocations(int device)
{
    for (struct granule *at = granules; at < granules + GRANULES; at++) {
        if (at->use == ALLOCATED && at->device == device) {
            cuda_double.used -= whole_granules(at->size);
            give_addresses(at->address);
        } else if (at->use == OPENED && at->device == device) {
            give_addresses(at->address);
        }
    }
}

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device)
{
    BEGIN(NEEDS_CONTEXT);
    RULE(size && granule_at(address)->use == VACANT &&
             advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
         CUDA_ERROR_INVALID_VALUE);
    cuda_double.preferred = device;
    return CUDA_SUCCESS;
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream)
{
    (void)stream;
    BEGIN(NEEDS_CONTEXT);
    RULE(size && granule_at(address)->use == VACANT, CUDA_ERROR_INVALID_VALUE);
    cuda_double.prefetches++;
    cuda_double.prefetched_to = device;
    return CUDA_SUCCESS;
}

/* cuMemGetAddressRange gives the allocation, which for virtual memory is one handle's mapping. */
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    BEGIN(NEEDS_CONTEXT);
    const physical_t *physical = granule_at(address)->mapped;
    if (physical) {
        *base = physical->address;
        *size = physical->size;
        return CUDA_SUCCESS;
    }
    RULE(granule_at(address)->use == ALLOCATED, CUDA_ERROR_NOT_FOUND);
    *base = granule_at(address)->address;
    *size = granule_at(address)->size;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    BEGIN(0);
    RULE(!cuda_double.without_vmm && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED,
         CUDA_ERROR_NOT_SUPPORTED);
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t align, CUdeviceptr wish,
                             unsigned long long flags)
{
    BEGIN(ALLOCATES);
    RULE(size % GRANULE == 0 && (align & (align - 1)) == 0 && !wish && !flags,
         CUDA_ERROR_INVALID_VALUE);
    *address = take_addresses(RESERVED, size, align, 0, -1);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    BEGIN(GIVES_BACK);
    const struct granule *first = granule_at(address);
    RULE(first->use == RESERVED && first->address == address && first->size == size,
         CUDA_ERROR_INVALID_VALUE);
    for (size_t i = 0; i < size / GRANULE; i++)
        RULE(!first[i].mapped, CUDA_ERROR_INVALID_VALUE);
    give_addresses(address);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    BEGIN(UNSAFE_IN_CAPTURE | ALLOCATES);
    RULE(size % GRANULE == 0 && !flags && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
         CUDA_ERROR_INVALID_VALUE);
    if (!take_memory(size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical_t *physical = malloc(sizeof *physical);
    *physical = (physical_t){size, 1, 0};
    *handle = (uintptr_t)physical;
    cuda_double.objects++;
    return CUDA_SUCCESS;
}

static void release(physical_t *physical)
{
    if (--physical->references > 0)
        return;
    cuda_double.used -= physical->size;
    cuda_double.objects--;
    free(physical);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    BEGIN(GIVES_BACK);
    release((physical_t *)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    BEGIN(ALLOCATES);
    physical_t *physical = (physical_t *)handle;
    RULE(address % GRANULE == 0 && size == physical->size && !offset && !flags,
         CUDA_ERROR_INVALID_VALUE);
    for (struct granule *at = granule_at(address); at < granule_at(address) + size / GRANULE;
         at++) {
        RULE(at->use == RESERVED && !at->mapped, CUDA_ERROR_INVALID_VALUE);
        at->mapped = physical;
    }
    physical->references++;
    physical->address = address;
    return CUDA_SUCCESS;
}

/* The notes of cuMemSetAccess and cuMemUnmap: both "exhibit synchronous behavior". */
static void wait_for_device(void)
{
    if (!cuda_double.never_waits)
        double_run_all_streams();
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    BEGIN(0);
    RULE(count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
         CUDA_ERROR_INVALID_VALUE);
    for (size_t offset = 0; offset < size; offset += GRANULE)
        RULE(granule_at(address + offset)->mapped, CUDA_ERROR_INVALID_VALUE);
    mprotect(DOUBLE_VIEW(address), size, PROT_READ | PROT_WRITE);
    wait_for_device();
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    BEGIN(UNSAFE_IN_CAPTURE | GIVES_BACK);
    struct granule *first = granule_at(address);
    physical_t *physical = first->mapped;
    RULE(physical && physical->size == size && first[size / GRANULE - 1].mapped == physical,
         CUDA_ERROR_INVALID_VALUE);
    RULE(!double_is_queued_on(address, size), CUDA_ERROR_INVALID_VALUE);
    wait_for_device();
    for (size_t i = 0; i < size / GRANULE; i++)
        first[i].mapped = NULL;
    back(address, size, PROT_NONE, -1);
    release(physical);
    return CUDA_SUCCESS;
}

static ino_t inode_of(int file)
{
    struct stat info;
    return fstat(file, &info) == 0 ? info.st_ino : 0;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    BEGIN(NEEDS_CONTEXT);
    const struct granule *first = granule_at(address);
    RULE(first->use == ALLOCATED && first->address == address, CUDA_ERROR_INVALID_VALUE);
    ipc_t ipc = {getpid(), first->file, inode_of(first->file), first->size};
    memcpy(memset(handle, 0, sizeof *handle), &ipc, sizeof ipc);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    BEGIN(ALLOCATION);
    ipc_t ipc;
    memcpy(&ipc, &handle, sizeof ipc);
    RULE(ipc.process != getpid() && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
         CUDA_ERROR_INVALID_CONTEXT);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ipc.process, ipc.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (inode_of(file) != ipc.inode) {
        close(file);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
    *address = take_addresses(OPENED, ipc.size, 0, 0, file);
    back(*address, ipc.size, PROT_READ | PROT_WRITE, file);
    cuda_double.ipc_opens++;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    BEGIN(DEALLOCATION);
    RULE(granule_at(address)->use == OPENED && granule_at(address)->address == address,
         CUDA_ERROR_INVALID_VALUE);
    give_addresses(address);
    return CUDA_SUCCESS;
}
