#include "mpool_gpu/memory.h"

#include "mpool_gpu/sharing.h"

/* The driver takes device memory in pieces of this size, and aligns larger requests to it. */
#define SEGMENT_GRANULE (2 * MPOOL_MIB)

mpool_status_t mpool_gpu_memory_open(mpool_gpu_memory_t *memory)
{
    mpool_status_t status = mpool_device_retain(&memory->device);
    if (status != MPOOL_OK)
        return status;
    mpool_visit_t visit;
    status = mpool_device_enter(&memory->device, true, &visit);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuStreamCreate, &memory->stream, CU_STREAM_NON_BLOCKING);
    mpool_device_leave(&visit);
    if (status != MPOOL_OK)
        mpool_device_release(&memory->device);
    return status;
}

static mpool_status_t allocate(const mpool_gpu_memory_t *memory, size_t size, void **base)
{
    mpool_visit_t visit;
    mpool_status_t status = mpool_device_enter(&memory->device, true, &visit);
    if (status != MPOOL_OK)
        return status;
    CUdeviceptr address = 0;
    if (memory->type == MPOOL_GPU_HOST)
        status = MPOOL_CUDA(cuMemHostAlloc, base, size,
                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    else if (memory->type == MPOOL_GPU_MANAGED)
        status = MPOOL_CUDA(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
    else
        status = MPOOL_CUDA(cuMemAlloc, &address, size);
    mpool_device_leave(&visit);
    if (status == MPOOL_OK && address)
        *base = (void *)address;
    return status;
}

static void deallocate(const mpool_gpu_memory_t *memory, void *base)
{
    if (mpool_gpu_exports_adopt(base))
        return;
    mpool_visit_t visit;
    mpool_device_enter_to_free(&memory->device, &visit);
    if (memory->type == MPOOL_GPU_HOST)
        mpool_cuda.cuMemFreeHost(base);
    else
        mpool_cuda.cuMemFree((CUdeviceptr)base);
    mpool_device_leave(&visit);
}

void mpool_gpu_memory_close(mpool_gpu_memory_t *memory)
{
    if (memory->fixed)
        deallocate(memory, memory->fixed);
    mpool_cuda.cuStreamDestroy(memory->stream);
    mpool_device_release(&memory->device);
}

mpool_status_t mpool_gpu_memory_free_bytes(const mpool_gpu_memory_t *memory, size_t *bytes)
{
    size_t total = 0;
    mpool_visit_t visit;
    mpool_status_t status = mpool_device_enter(&memory->device, true, &visit);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuMemGetInfo, bytes, &total);
    mpool_device_leave(&visit);
    return status;
}

mpool_status_t mpool_gpu_memory_fix(mpool_gpu_memory_t *memory, size_t size)
{
    return allocate(memory, size, &memory->fixed);
}

/* Zeroes if `from` is NULL. */
static mpool_status_t fill(const mpool_gpu_memory_t *memory, void *to, const void *from,
                           size_t size)
{
    mpool_visit_t visit;
    mpool_status_t status = mpool_device_enter(&memory->device, true, &visit);
    if (status == MPOOL_OK)
        status = from ? MPOOL_CUDA(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, size,
                                   memory->stream)
                      : MPOOL_CUDA(cuMemsetD8Async, (CUdeviceptr)to, 0, size, memory->stream);
    if (status == MPOOL_OK)
        status = MPOOL_CUDA(cuStreamSynchronize, memory->stream);
    mpool_device_leave(&visit);
    return status;
}

mpool_status_t mpool_gpu_copy(void *memory, void *to, const void *from, size_t size)
{
    return fill(memory, to, from, size);
}

mpool_status_t mpool_gpu_zero(void *memory, void *block, size_t size)
{
    return fill(memory, block, NULL, size);
}

/* Only 256 bytes of alignment are promised, so a segment that has less than usual is padded. */
static mpool_status_t map(void *memory, mpool_segment_t *segment)
{
    mpool_status_t status = allocate(memory, segment->size, &segment->handle);
    if (status == MPOOL_OK && (uintptr_t)segment->handle % segment->align != 0) {
        deallocate(memory, segment->handle);
        status = allocate(memory, segment->size + segment->align, &segment->handle);
    }
    segment->base = (void *)mpool_round_up((uintptr_t)segment->handle, segment->align);
    return status;
}

static void unmap(void *memory, const mpool_segment_t *segment)
{
    deallocate(memory, segment->handle);
}

void mpool_gpu_separate_source(mpool_source_t *source)
{
    source->granularity = SEGMENT_GRANULE;
    source->map = map;
    source->unmap = unmap;
}
