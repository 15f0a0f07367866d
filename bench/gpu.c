/*
 * GPU pools, with 1,000 live blocks of the mix. On the double it prints only what does not depend
 * on the driver's speed. Usage: gpu
 */
#include "../tests/support/driver.h"
#include "measure.h"

#include <mpool/gpu.h>

#define LIVE 1000
#define STREAM 65536

typedef enum {
    PLAIN,
    ON_STREAM,
    DRIVER,
    DRIVER_ASYNC
} way_t;

static mpool_t *pool;
static CUstream stream;
static void *live[LIVE];
static struct {
    uint32_t victim, size;
} steps[STREAM];
static __typeof__(&cuMemAlloc) mem_alloc;
static __typeof__(&cuMemFree) mem_free;
static __typeof__(&cuMemAllocAsync) alloc_async;
static __typeof__(&cuMemFreeAsync) free_async;

static void replace(way_t way, void **block, size_t size)
{
    CUdeviceptr address = (CUdeviceptr)*block;
    if (way == PLAIN) {
        mpool_free(pool, *block);
        *block = mpool_alloc(pool, size, 256, 0);
    } else if (way == ON_STREAM) {
        mpool_gpu_free(pool, *block, stream);
        *block = mpool_gpu_alloc(pool, size, 256, 0, stream);
    } else {
        if (address)
            way == DRIVER ? mem_free(address) : free_async(address, stream);
        address = 0;
        if (size)
            way == DRIVER ? mem_alloc(&address, size) : alloc_async(&address, size, stream);
        *block = (void *)address;
    }
    require(*block || !size, "out of memory");
}

static void churn(void *way, size_t count)
{
    static size_t at;
    for (size_t end = at + count; at < end; at++)
        replace(*(way_t *)way, &live[steps[at % STREAM].victim], steps[at % STREAM].size);
}

static void open_pool(const char *hints)
{
    if (mpool_create(hints, NULL, &pool) != MPOOL_OK)
        require(0, mpool_last_error());
}

static void time_way(const char *name, const char *hints, way_t way)
{
    open_pool(hints);
    churn(&way, 10000);
    printf("%s %.1f\n", name, median_ns(churn, &way, way == DRIVER ? 1000 : STREAM));
    for (int i = 0; i < LIVE; i++)
        replace(way, &live[i], 0);
    mpool_destroy(pool, 0);
}

static void count_calls(void)
{
    open_pool("type=cuda:device");
    replace(ON_STREAM, live, 4096);
    replace(ON_STREAM, live, 4096);
    cuda_double_t before = *cuda_double;
    for (int i = 0; i < 1000; i++)
        replace(ON_STREAM, live, 4096);
    printf("calls_per_pair %.1f\n", (double)(cuda_double->calls - before.calls) / 1000);
    printf("waits_and_allocations %ld\n", cuda_double->waits + cuda_double->allocation_calls -
                                              before.waits - before.allocation_calls);
    live[0] = NULL;
    mpool_destroy(pool, MPOOL_DESTROY_FORCE);
}

static void count_calls_for_4_gib(void)
{
    open_pool("type=cuda:device");
    long calls = cuda_double->calls;
    require(mpool_alloc(pool, (size_t)4 << 30, 0, 0) != NULL, "4 GiB");
    printf("calls_for_4_gib %ld\n", cuda_double->calls - calls);
    mpool_destroy(pool, MPOOL_DESTROY_FORCE);
}

/* 100 live blocks of 4 KiB to 64 MiB, or one that grows. Each gets work that nothing waits for. */
static void measure_reserve(bool grows, int stream_count)
{
    CUstream streams[8] = {0};
    void *blocks[100] = {0};
    size_t sizes[100] = {0};
    double live_bytes = 0;
    double peak = 0;
    uint64_t seed = 1;
    for (int i = 0; i < stream_count; i++)
        CUDA(cuStreamCreate)(&streams[i], CU_STREAM_NON_BLOCKING);
    open_pool("type=cuda:device");
    for (size_t step = 0; step < (grows ? 500 : 20000); step++) {
        size_t at = grows ? 0 : next_random(&seed) % 100;
        mpool_gpu_free(pool, blocks[at], streams[(grows ? step + 7 : at) % stream_count]);
        live_bytes -= (double)sizes[at];
        sizes[at] = grows ? (step + 1) << 20 : log_uniform(&seed, 4096, 64 << 20);
        CUstream own = streams[(grows ? step : at) % stream_count];
        require((blocks[at] = mpool_gpu_alloc(pool, sizes[at], 0, 0, own)) != NULL,
                "out of memory");
        CUDA(cuMemsetD8Async)((CUdeviceptr)blocks[at], 1, 1, own);
        peak = fmax(peak, live_bytes += (double)sizes[at]);
    }
    mpool_stats_t stats = {.struct_size = sizeof stats};
    mpool_get_stats(pool, &stats);
    printf("%s_%d %.2f\n", grows ? "growing" : "random", stream_count,
           (double)stats.peak_reserved / peak);
    CUDA(cuCtxSynchronize)();
    mpool_destroy(pool, MPOOL_DESTROY_FORCE);
}

/* As the range workload's: one more block, then 16 replacements, until the first failure. */
static void fill_device(void)
{
    enum {
        MOST = 1 << 22
    };
    static void *blocks[MOST];
    static uint32_t sizes[MOST];
    size_t free_bytes = 0;
    size_t total = 0;
    CUDA(cuMemGetInfo)(&free_bytes, &total);
    open_pool("type=cuda:device");
    double asked = 0;
    uint64_t seed = 1;
    for (size_t count = 0, step = 0; count < MOST; step++) {
        size_t at = step % 17 == 0 ? count++ : next_random(&seed) % count;
        mpool_free(pool, blocks[at]);
        asked -= sizes[at];
        sizes[at] = log_uniform(&seed, 64, 1 << 20);
        if (!(blocks[at] = mpool_alloc(pool, sizes[at], 0, 0)))
            break;
        asked += sizes[at];
    }
    mpool_stats_t stats = {.struct_size = sizeof stats};
    mpool_get_stats(pool, &stats);
    printf("in_use_percent %.1f\n", 100 * (double)stats.in_use / (double)free_bytes);
    printf("asked_percent %.1f\n", 100 * asked / (double)free_bytes);
    mpool_destroy(pool, MPOOL_DESTROY_FORCE);
}

int main(void)
{
    load_driver();
    require(enter_driver() && mpool_init() == MPOOL_OK, "starting CUDA");
    CUDA(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING);
    pin_thread(0);
    uint64_t seed = 1;
    for (size_t i = 0; i < STREAM; i++) {
        steps[i].victim = (uint32_t)(next_random(&seed) % LIVE);
        steps[i].size = log_uniform(&seed, 64, 1 << 20);
    }
    time_way("system_ns", "mpool=system", PLAIN);
    time_way("plain_ns", "type=cuda:device", PLAIN);
    if (cuda_double) {
        count_calls();
        count_calls_for_4_gib();
        cuda_double->never_waits = true;
    } else {
        mem_alloc = CUDA(cuMemAlloc);
        mem_free = CUDA(cuMemFree);
        alloc_async = CUDA(cuMemAllocAsync);
        free_async = CUDA(cuMemFreeAsync);
        time_way("stream_ns", "type=cuda:device", ON_STREAM);
        time_way("cuMemAlloc_ns", "type=cuda:device", DRIVER);
        time_way("cuMemAllocAsync_ns", "type=cuda:device", DRIVER_ASYNC);
    }
    for (int i = 0; i < 4; i++)
        measure_reserve(i / 2, i % 2 ? 8 : 1);
    fill_device();
    return 0;
}
