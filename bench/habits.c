/*
 * Habits of real programs, with every page written. Each is timed whole in a new process, page
 * faults and all. Usage: habits CONTENDER ARGUMENT HABIT
 */
#include "contenders.h"
#include "pair.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static contender_t contender;
static function_t umf_malloc, umf_realloc;

/* As malloc() or realloc(), which are the peer's own where one is preloaded. */
static void *resize(void *block, size_t size)
{
    if (contender == USE_mpool)
        block = block ? mpool_realloc(handle, block, size) : mpool_alloc(handle, size, 0, 0);
    else if (contender == USE_umf)
        block = block ? CALL(umf_realloc, void *, void *, void *, size_t)(handle, block, size)
                      : CALL(umf_malloc, void *, void *, size_t)(handle, size);
    else
        block = block ? realloc(block, size) : malloc(size);
    require(block != NULL, "out of memory");
    return block;
}

static void *written(size_t size)
{
    void *block = resize(NULL, size);
    write_pages(block, 0, size);
    return block;
}

static void grow_in_turn(size_t count, size_t last_size, int rounds)
{
    const size_t step = 64 * KIB;
    for (int round = 0; round < rounds; round++) {
        void *buffers[8] = {0};
        for (size_t size = step; size <= last_size; size += step) {
            for (size_t i = 0; i < count; i++)
                write_pages(buffers[i] = resize(buffers[i], size), size - step, size);
        }
        for (size_t i = 0; i < count; i++)
            contender_free(contender, buffers[i]);
    }
}

static void grow_one(void)
{
    grow_in_turn(1, 64 * MIB, 4);
}

static void grow_several(void)
{
    grow_in_turn(8, 16 * MIB, 4);
}

/* Each phase fills 128 MiB with blocks of one size, and frees them. */
static void phases(void)
{
    static const size_t sizes[] = {100 * KIB, 3 * KIB,  5 * MIB, 40 * KIB,
                                   700 * KIB, 20 * MIB, 9000};
    static void *blocks[128 * MIB / (3 * KIB)];
    for (size_t phase = 0; phase < 2 * COUNT_OF(sizes); phase++) {
        size_t size = sizes[phase % COUNT_OF(sizes)];
        for (size_t i = 0; i < 128 * MIB / size; i++)
            blocks[i] = written(size);
        for (size_t i = 0; i < 128 * MIB / size; i++)
            contender_free(contender, blocks[i]);
    }
}

/* Four arrays, each replaced in turn, whose size climbs from 1 MiB to 16 and falls again. */
static void drift(void)
{
    const int steps = 1000;
    void *arrays[4] = {0};
    uint64_t seed = 1;
    for (int step = 0; step < steps; step++) {
        double size = MIB * pow(16, 1 - fabs(2.0 * step / steps - 1));
        void *next = written(log_uniform(&seed, 0.95 * size, 1.05 * size));
        if (arrays[step % 4])
            contender_free(contender, arrays[step % 4]);
        arrays[step % 4] = next;
    }
}

#define QUEUE 256U

static _Alignas(128) atomic_size_t produced;
static _Alignas(128) atomic_size_t consumed;
static void *queue[QUEUE];

/* The consumer stays nearly the whole queue behind, so that as much is live whoever is the faster.
 */
static void produce_or_consume(int id, size_t messages)
{
    uint64_t seed = 1;
    for (size_t at = 0; at < messages && id == 0; produced = ++at) {
        while (at - consumed == QUEUE)
            continue;
        queue[at % QUEUE] = written(log_uniform(&seed, 4 * KIB, 2 * MIB));
    }
    for (size_t at = 0; at < messages && id == 1; consumed = ++at) {
        while (produced < at + QUEUE - 16 && produced < messages)
            continue;
        require(*(char *)queue[at % QUEUE] == 1, "a message changed");
        contender_free(contender, queue[at % QUEUE]);
    }
}

static void pipeline(void)
{
    start_threads(2, produce_or_consume);
    run_all(NULL, 50000);
}

int main(int argc, char **argv)
{
    require(argc == 4, "usage: habits CONTENDER ARGUMENT HABIT");
    static const char *const names[] = {"grow_one", "grow_several", "phases",
                                        "drift",    "pipeline",     NULL};
    static void (*const habits[])(void) = {grow_one, grow_several, phases, drift, pipeline};
    pin_thread(0);
    contender = open_contender(argv[1], argv[2]);
    if (contender == USE_umf) {
        umf_malloc = symbol("umfPoolMalloc");
        umf_realloc = symbol("umfPoolRealloc");
    }
    double start = now_ns();
    habits[index_of(argv[3], names)]();
    printf("ms %.2f\n", (now_ns() - start) / 1e6);
    printf("mib %.1f\n", process_bytes("VmHWM:") / MIB);
    return 0;
}
