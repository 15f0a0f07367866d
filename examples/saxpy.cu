/* Stream-ordered device memory beside the CUDA runtime: nvcc saxpy.cu -lmpool */
#include <cstdio>
#include <mpool/gpu.h>

static __global__ void fill(float *values, float value, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = value;
}

static __global__ void saxpy(float a, const float *x, float *y, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        y[i] += a * x[i];
}

static int fail()
{
    fprintf(stderr, "%s\n", mpool_last_error());
    return 1;
}

int main()
{
    const int count = 1 << 20, steps = 100;
    const size_t bytes = count * sizeof(float);
    mpool_t *pool = nullptr;
    if (mpool_init() != MPOOL_OK || mpool_lookup("type=cuda:device", &pool) != MPOOL_OK)
        return fail();
    cudaStream_t stream;
    cudaStreamCreate(&stream);

    auto *y = static_cast<float *>(mpool_gpu_alloc(pool, bytes, 0, MPOOL_ALLOC_ZERO, stream));
    for (int step = 0; step < steps; step++) {
        /* Each step gets the last one's block back, and nothing waits. */
        auto *x = static_cast<float *>(mpool_gpu_alloc(pool, bytes, 0, 0, stream));
        if (!x || !y)
            return fail();
        fill<<<count / 256, 256, 0, stream>>>(x, 1, count);
        saxpy<<<count / 256, 256, 0, stream>>>(2, x, y, count);
        mpool_gpu_free(pool, x, stream);
    }
    float last = 0;
    cudaMemcpyAsync(&last, y + count - 1, sizeof last, cudaMemcpyDeviceToHost, stream);
    mpool_gpu_free(pool, y, stream);
    cudaStreamSynchronize(stream);
    printf("y = %g, expected %d\n", last, 2 * steps);
    mpool_finalize();
    return last != 2 * steps;
}
