/* Timing and random streams for the benchmarks. Each program prints `name value` lines. */
#ifndef MPOOL_BENCH_MEASURE_H
#define MPOOL_BENCH_MEASURE_H

#include <math.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define BATCHES 7

static inline double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (*state ^ *state >> 29) >> 11;
}

static inline uint32_t log_uniform(uint64_t *state, double low, double high)
{
    return (uint32_t)(low * pow((high + 1) / low, (double)next_random(state) / 0x1p53));
}

static inline void require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "benchmark failed: %s\n", what);
        exit(1);
    }
}

/* To the nth CPU that the process was started with, wrapping round. Call with 0 first. */
static inline void pin_thread(int nth)
{
    static cpu_set_t allowed;
    if (CPU_COUNT(&allowed) == 0)
        sched_getaffinity(0, sizeof allowed, &allowed);
    nth %= CPU_COUNT(&allowed);
    size_t cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || nth-- > 0)
        cpu++;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

/* A figure in KiB from /proc/self/status, such as "VmRSS:", in bytes. */
static inline double process_bytes(const char *label)
{
    char line[256];
    double kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    require(status != NULL, "/proc/self/status");
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, label, strlen(label)) == 0)
            kib = strtod(line + strlen(label), NULL);
    }
    fclose(status);
    return kib * 1024;
}

static inline int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static inline double median(float times[BATCHES])
{
    qsort(times, BATCHES, sizeof *times, compare_floats);
    return times[BATCHES / 2];
}

/* The median of the batches, in ns for each of `steps`, after one that only warms up. */
static inline double median_ns(void (*run)(void *arg, size_t steps), void *arg, size_t steps)
{
    float times[BATCHES];
    run(arg, steps);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now_ns();
        run(arg, steps);
        times[batch] = (float)((now_ns() - start) / (double)steps);
    }
    return median(times);
}

/* One store in each page from `from` to `to`, which is what makes a page cost time and memory. */
ALWAYS_INLINE void write_pages(void *block, size_t from, size_t to)
{
    for (size_t at = from; at < to; at += 4096)
        ((volatile char *)block)[at] = 1;
    ((volatile char *)block)[to - 1] = 1;
}

static inline int index_of(const char *name, const char *const *names)
{
    int index = 0;
    while (names[index] && strcmp(names[index], name) != 0)
        index++;
    require(names[index] != NULL, name);
    return index;
}

#endif
