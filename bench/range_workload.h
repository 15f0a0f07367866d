/*
 * The range workload. The including file defines range_t, handle_t, range_open(), range_close(),
 * range_alloc() and range_free(). Usage: PROGRAM LIVE|utilisation
 */
#ifndef MPOOL_BENCH_RANGE_WORKLOAD_H
#define MPOOL_BENCH_RANGE_WORKLOAD_H

#include "measure.h"

#define RANGE_BATCH 200000U

typedef struct {
    uint32_t victim, size;
} range_step_t;

typedef struct {
    range_t range;
    handle_t *live;
    range_step_t *next;
} range_run_t;

static void run_steps(void *arg, size_t steps)
{
    range_run_t *run = (range_run_t *)arg;
    for (const range_step_t *step = run->next; step < run->next + steps; step++) {
        range_free(run->range, run->live[step->victim]);
        require(range_alloc(run->range, step->size, &run->live[step->victim]), "the range is full");
    }
    run->next += steps;
}

static void measure_time(uint32_t live)
{
    size_t warm_up = 2 * live > RANGE_BATCH ? 2 * live : RANGE_BATCH;
    size_t count = warm_up + (size_t)(BATCHES + 1) * RANGE_BATCH;
    range_step_t *stream = (range_step_t *)malloc(count * sizeof *stream);
    handle_t *handles = (handle_t *)malloc(live * sizeof(handle_t));
    require(stream && handles, "malloc");
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        stream[i].victim = (uint32_t)(next_random(&seed) % live);
        stream[i].size = log_uniform(&seed, 1, 4096);
    }
    memset((void *)handles, 1, live * sizeof(handle_t));
    double resident = process_bytes("RssAnon:");
    range_run_t run = {range_open(1024 * (uint64_t)live + 65536), handles, stream};
    for (uint32_t i = 0; i < live; i++)
        require(range_alloc(run.range, log_uniform(&seed, 1, 4096), &handles[i]), "filling");
    run_steps(&run, warm_up);
    printf("ns %.2f\n", median_ns(run_steps, &run, RANGE_BATCH));
    printf("metadata %.1f\n", (process_bytes("RssAnon:") - resident) / live);
    range_close(run.range);
    free(stream);
    free((void *)handles);
}

static double fill_until_failure(uint64_t seed)
{
    enum {
        ARENA = 1 << 24,
        MOST_LIVE = 1 << 17
    };
    static handle_t handles[MOST_LIVE];
    static uint32_t sizes[MOST_LIVE];
    range_t range = range_open(ARENA);
    double used = 0;
    for (uint32_t live = 0, step = 0; live < MOST_LIVE; step++) {
        uint32_t at = step % 17 == 0 ? live++ : (uint32_t)(next_random(&seed) % live);
        if (step % 17 != 0) {
            range_free(range, handles[at]);
            used -= sizes[at];
        }
        sizes[at] = log_uniform(&seed, 1, 4096);
        if (!range_alloc(range, sizes[at], &handles[at]))
            break;
        used += sizes[at];
    }
    range_close(range);
    return 100 * used / (double)ARENA;
}

int main(int argc, char **argv)
{
    require(argc == 2, "give the number of live blocks, or `utilisation`");
    pin_thread(0);
    if (strcmp(argv[1], "utilisation") == 0)
        printf("percent %.2f\n",
               (fill_until_failure(1) + fill_until_failure(2) + fill_until_failure(3)) / 3);
    else
        measure_time((uint32_t)strtoul(argv[1], NULL, 10));
    return 0;
}

#endif
