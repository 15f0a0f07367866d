/* The CUDA driver for tests and benchmarks: the real one where there is a GPU, else the double. */
#ifndef MPOOL_TESTS_DRIVER_H
#define MPOOL_TESTS_DRIVER_H

#include "../mpool_gpu/double/double.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *cuda_library;
static cuda_double_t *cuda_double; /* NULL on a real GPU */

#define CUDA_NAME(name) #name
#define CUDA(name)                                                                                 \
    ((__typeof__(&name))dlsym(cuda_library, CUDA_NAME(name))) // NOLINT(bugprone-macro-parentheses)

/* mpool then finds the same library, by its soname. */
static inline void load_driver(void)
{
    bool real = access("/dev/nvidiactl", F_OK) == 0 && !getenv("TEST_CUDA_DOUBLE");
    cuda_library = dlopen(real ? "libcuda.so.1" : "tests/mpool_gpu/.libs/libcuda.so.1", RTLD_NOW);
    if (!cuda_library) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    cuda_double = dlsym(cuda_library, "cuda_double");
}

/* Makes device 0's primary context current. */
static inline bool enter_driver(void)
{
    CUdevice device = 0;
    CUcontext context = NULL;
    return CUDA(cuInit)(0) == CUDA_SUCCESS && CUDA(cuDeviceGet)(&device, 0) == CUDA_SUCCESS &&
           CUDA(cuDevicePrimaryCtxRetain)(&context, device) == CUDA_SUCCESS &&
           CUDA(cuCtxPushCurrent)(context) == CUDA_SUCCESS;
}

#endif
