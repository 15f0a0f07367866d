/*
 * The host workloads. Usage: host CONTENDER ARGUMENT PATTERN SIZE THREADS LIVE [written]
 * PATTERN is churn, batch, handoff or latency. SIZE 0 is the log-uniform mix of 64 B to 1 MiB.
 */
#include "contenders.h"
#include "pair.h"

#define STREAM (1U << 18)
#define MOST_LIVE 1024U
#define HANDOFF_GROUP 16U
#define BATCH_NS 1e7

typedef enum {
    CHURN,
    BATCH,
    HANDOFF,
    LATENCY
} pattern_t;

typedef struct {
    uint32_t victim, size;
} step_t;

typedef struct {
    _Alignas(128) int id;
    size_t at;
    void *live[MOST_LIVE];
    step_t stream[STREAM];
    float latencies[STREAM];
} worker_t;

static pattern_t pattern;
static size_t live_count;
static worker_t workers[2];

static _Alignas(128) atomic_size_t produced;
static _Alignas(128) atomic_size_t consumed;
static _Alignas(128) void *ring[MOST_LIVE];

ALWAYS_INLINE void *get(contender_t contender, size_t size, int writes)
{
    void *block = contender_alloc(contender, size);
    if (writes)
        write_pages(block, 0, size);
    return block;
}

ALWAYS_INLINE void churn(contender_t contender, worker_t *worker, size_t steps, int writes,
                         int timed)
{
    for (size_t at = worker->at, end = worker->at += steps; at < end; at++) {
        step_t step = worker->stream[at % STREAM];
        double start = timed ? now_ns() : 0;
        if (worker->live[step.victim])
            contender_free(contender, worker->live[step.victim]);
        worker->live[step.victim] = get(contender, step.size, writes);
        if (timed)
            worker->latencies[at % STREAM] = (float)(now_ns() - start);
    }
}

ALWAYS_INLINE void batch(contender_t contender, worker_t *worker, size_t steps, int writes)
{
    size_t count = live_count;
    for (size_t at = worker->at, end = worker->at += steps; at < end; at += count) {
        for (size_t i = 0; i < count; i++)
            worker->live[i] = get(contender, worker->stream[(at + i) % STREAM].size, writes);
        for (size_t i = 0; i < count; i++)
            contender_free(contender, worker->live[i]);
    }
}

ALWAYS_INLINE void handoff(contender_t contender, worker_t *worker, size_t steps, int writes)
{
    for (size_t at = worker->at, end = worker->at += steps; at < end; at += HANDOFF_GROUP) {
        if (worker->id == 0) {
            while (at + HANDOFF_GROUP - consumed > live_count)
                continue;
            for (size_t i = at; i < at + HANDOFF_GROUP; i++)
                ring[i % MOST_LIVE] = get(contender, worker->stream[i % STREAM].size, writes);
            atomic_store_explicit(&produced, at + HANDOFF_GROUP, memory_order_release);
        } else {
            while (produced == at)
                continue;
            for (size_t i = at; i < at + HANDOFF_GROUP; i++)
                contender_free(contender, ring[i % MOST_LIVE]);
            atomic_store_explicit(&consumed, at + HANDOFF_GROUP, memory_order_release);
        }
    }
}

ALWAYS_INLINE void run_pattern(contender_t contender, worker_t *worker, size_t steps, int writes)
{
    if (pattern == CHURN)
        churn(contender, worker, steps, writes, 0);
    else if (pattern == LATENCY)
        churn(contender, worker, steps, writes, 1);
    else if (pattern == BATCH)
        batch(contender, worker, steps, writes);
    else
        handoff(contender, worker, steps, writes);
}

#define DEFINE_RUN(name)                                                                           \
    static void run_##name(worker_t *worker, size_t steps)                                         \
    {                                                                                              \
        run_pattern(USE_##name, worker, steps, 0);                                                 \
    }                                                                                              \
    static void write_##name(worker_t *worker, size_t steps)                                       \
    {                                                                                              \
        run_pattern(USE_##name, worker, steps, 1);                                                 \
    }
CONTENDERS(DEFINE_RUN)

static void (*run)(worker_t *worker, size_t steps);

static void run_worker(int id, size_t steps)
{
    run(&workers[id], steps);
}

/* Doubles as the warm-up: a slow contender gets fewer steps, and the same time. */
static size_t calibrate(void)
{
    size_t steps =
        4 * (pattern == HANDOFF ? (live_count + HANDOFF_GROUP - 1) / HANDOFF_GROUP * HANDOFF_GROUP
                                : live_count);
    run_all(NULL, 2 * steps);
    for (;; steps *= 2) {
        double start = now_ns();
        run_all(NULL, steps);
        if (now_ns() - start > BATCH_NS)
            return steps;
    }
}

static double tail_latency(size_t steps)
{
    size_t count = steps * BATCHES < STREAM ? steps * BATCHES : STREAM;
    run_all(NULL, count);
    workers[0].at = 0;
    run_all(NULL, count);
    qsort(workers[0].latencies, count, sizeof(float), compare_floats);
    return workers[0].latencies[count - count / 1000];
}

#define RUN(name) {run_##name, write_##name},

int main(int argc, char **argv)
{
    require(argc == 7 || argc == 8,
            "usage: host CONTENDER ARGUMENT PATTERN SIZE THREADS LIVE [written]");
    pattern = index_of(argv[3], (const char *[]){"churn", "batch", "handoff", "latency", NULL});
    uint32_t size = (uint32_t)strtoul(argv[4], NULL, 10);
    live_count = strtoul(argv[6], NULL, 10);
    require(live_count <= MOST_LIVE && (pattern != HANDOFF || live_count >= HANDOFF_GROUP), "LIVE");

    for (int id = 0; id < 2; id++) {
        uint64_t seed = (uint64_t)id + 1;
        workers[id].id = id;
        for (size_t i = 0; i < STREAM; i++)
            workers[id].stream[i] = (step_t){(uint32_t)(next_random(&seed) % live_count),
                                             size ? size : log_uniform(&seed, 64, 1 << 20)};
    }
    static void (*const runs[][2])(worker_t *, size_t) = {CONTENDERS(RUN)};
    run = runs[open_contender(argv[1], argv[2])][argc == 8];
    start_threads((int)strtol(argv[5], NULL, 10), run_worker);
    size_t steps = calibrate();
    printf("ns %.2f\n", pattern == LATENCY ? tail_latency(steps) : median_ns(run_all, NULL, steps));
    return 0;
}
