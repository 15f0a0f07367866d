/* What the GPU tests share. They run on a real GPU, or on the double. */
#ifndef MPOOL_TESTS_GPU_COMMON_H
#define MPOOL_TESTS_GPU_COMMON_H

#include "../support/driver.h"
#include "../support/harness.h"

#include <mpool/gpu.h>

#define CU(name, ...) EQUAL(CUDA(name)(__VA_ARGS__), CUDA_SUCCESS)

static inline void need_double(void)
{
    load_driver();
    if (!cuda_double)
        SKIP("it needs the double's controls");
}

static inline mpool_t *start(const char *hints)
{
    load_driver();
    REQUIRE(enter_driver());
    return new_pool(hints);
}

static inline CUstream new_stream(void)
{
    CUstream stream = NULL;
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static inline void fill(void *block, int byte, size_t size, CUstream stream)
{
    CU(cuMemsetD8Async, (CUdeviceptr)block, (unsigned char)byte, size, stream);
}

/* Once all work is done. */
static inline int byte_at(const void *address)
{
    unsigned char byte = 0;
    CU(cuCtxSynchronize, );
    CU(cuMemcpyAsync, (CUdeviceptr)&byte, (CUdeviceptr)address, 1, NULL);
    CU(cuCtxSynchronize, );
    return byte;
}

static inline size_t free_memory(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    CU(cuMemGetInfo, &free_bytes, &total);
    return free_bytes;
}

static inline void finish(mpool_t *pool)
{
    CU(cuCtxSynchronize, );
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    REQUIRE(!cuda_double || (cuda_double->violations == 0 && cuda_double->used == 0));
}

#endif
