/*
 * Two threads churn while the sizes and the number of live blocks shift, then free everything and
 * go on with one small block, as an idle program would. Usage: soak SECONDS
 */
#include "measure.h"

#include <mpool/mpool.h>
#include <pthread.h>
#include <stdatomic.h>

#define MOST_LIVE 20000
#define PHASE_NS 5e8

static _Atomic(void *) blocks[MOST_LIVE];
static double start, end;
static atomic_ulong steps;

static void *churn(void *seed_at)
{
    uint64_t seed = (uintptr_t)seed_at;
    for (double now; (now = now_ns()) < end; steps += 10000) {
        uint64_t phase = (uint64_t)((now - start) / PHASE_NS) * UINT64_C(0x9e3779b97f4a7c15);
        double least = (double)(16U << next_random(&phase) % 16);
        uint64_t live = 1 + next_random(&phase) % (least > 30000 ? MOST_LIVE / 20 : MOST_LIVE);
        for (int step = 0; step < 10000; step++) {
            uint64_t at = next_random(&seed) % MOST_LIVE;
            char *block =
                at < live ? mpool_alloc(NULL, log_uniform(&seed, least, 8 * least), 0, 0) : NULL;
            require(block || at >= live, "out of memory");
            if (block)
                *block = 1;
            require(mpool_free(NULL, atomic_exchange(&blocks[at], block)) == MPOOL_OK, "free");
        }
    }
    return NULL;
}

static double reserved_mib(double *peak)
{
    mpool_stats_t stats = {.struct_size = sizeof stats};
    mpool_get_stats(NULL, &stats);
    *peak = (double)stats.peak_reserved / 0x1p20;
    return (double)stats.reserved / 0x1p20;
}

int main(int argc, char **argv)
{
    require(argc == 2 && mpool_init() == MPOOL_OK, "usage: soak SECONDS");
    start = now_ns();
    end = start + strtod(argv[1], NULL) * 1e9;
    pthread_t other;
    require(pthread_create(&other, NULL, churn, (void *)1) == 0, "a thread");
    churn((void *)2);
    pthread_join(other, NULL);
    for (size_t at = 0; at < MOST_LIVE; at++)
        mpool_free(NULL, blocks[at]);
    double peak = 0;
    printf("steps %lu\nemptied_mib %.1f\n", (unsigned long)steps, reserved_mib(&peak));
    for (end = now_ns() + 3e9; now_ns() < end;)
        mpool_free(NULL, mpool_alloc(NULL, 64, 0, 0));
    printf("idle_mib %.1f\n", reserved_mib(&peak));
    printf("peak_mib %.1f\n", peak);
    return 0;
}
