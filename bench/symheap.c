/*
 * The symmetric heap on two ranks. Allocation is timed with a barrier that does nothing, since a
 * real one's noise is larger than all the rest; the real one is timed apart.
 */
#include "../examples/mpi_team.h"
#include "measure.h"

#include <mpool/shadow.h>

#define STREAM 65536
#define MOST_LIVE 100000
#define UNIT 16

static mpool_team_t team;
static mpool_symheap_t *heap;
static mpool_shadow_t *shadow;
static mpool_status_t (*chosen_barrier)(void *arg) = mpi_barrier;
static void *blocks[MOST_LIVE];
static uint64_t indices[MOST_LIVE];
static struct {
    uint32_t victim, units;
} steps[STREAM];

static mpool_status_t no_barrier(void *unused)
{
    (void)unused;
    return MPOOL_OK;
}

static mpool_status_t barrier(void *arg)
{
    return chosen_barrier(arg);
}

static void churn_heap(void *unused, size_t count)
{
    (void)unused;
    for (size_t i = 0; i < count; i++) {
        mpool_symheap_free(heap, blocks[steps[i].victim]);
        blocks[steps[i].victim] = mpool_symheap_malloc(heap, steps[i].units * UNIT);
        require(blocks[steps[i].victim] != NULL, "the heap is full");
    }
}

static void churn_shadow(void *unused, size_t count)
{
    (void)unused;
    for (size_t i = 0; i < count; i++) {
        mpool_shadow_free(shadow, indices[steps[i].victim]);
        mpool_shadow_alloc(shadow, steps[i].units, 1, &indices[steps[i].victim]);
    }
}

static void two_barriers(void *unused, size_t count)
{
    for (size_t i = 0; i < 2 * count; i++)
        mpi_barrier(unused);
}

static void say(const char *name, size_t live, double ns)
{
    if (team.rank == 0)
        printf("%s_%zu %.2f\n", name, live, ns);
}

/* In turns, since the machine's speed drifts by more than the difference. */
static void compare(const char *name, void (*run)(void *, size_t), const char *other_name,
                    void (*other)(void *, size_t), size_t label, size_t count)
{
    float times[2][BATCHES];
    for (int round = 0; round < BATCHES; round++) {
        times[0][round] = (float)median_ns(run, NULL, count);
        times[1][round] = (float)median_ns(other, NULL, count);
    }
    say(name, label, median(times[0]));
    say(other_name, label, median(times[1]));
}

static void time_allocation(size_t live)
{
    uint64_t seed = 1;
    mpool_shadow_create(256 * (uint64_t)MOST_LIVE, &shadow);
    chosen_barrier = no_barrier;
    for (size_t i = 0; i < live; i++) {
        uint32_t units = log_uniform(&seed, 1, 256);
        blocks[i] = mpool_symheap_malloc(heap, units * UNIT);
        mpool_shadow_alloc(shadow, units, 1, &indices[i]);
    }
    for (size_t i = 0; i < STREAM; i++) {
        steps[i].victim = (uint32_t)(next_random(&seed) % live);
        steps[i].units = log_uniform(&seed, 1, 256);
    }
    compare("shadow", churn_shadow, "alone", churn_heap, live, STREAM);
    chosen_barrier = mpi_barrier;
    compare("whole", churn_heap, "barriers", two_barriers, live, STREAM / 8);
    for (size_t i = 0; i < live; i++)
        mpool_symheap_free(heap, blocks[i]);
    mpool_shadow_destroy(shadow);
}

ALWAYS_INLINE void put_words(bool translates, size_t count)
{
    int peer = !team.rank;
    ucp_ep_h endpoint = team.endpoint(NULL, peer);
    ucp_request_param_t params = {0};
    uint64_t address = 0;
    void *key = NULL;
    mpool_symheap_remote(heap, blocks[0], peer, &address, &key);
    for (uint64_t i = 0; i < count; i++) {
        if (translates)
            mpool_symheap_remote(heap, blocks[0], peer, &address, &key);
        require(ucp_put_nbx(endpoint, &i, sizeof i, address, key, &params) == NULL,
                "an immediate put");
    }
}

static void put_raw(void *unused, size_t count)
{
    (void)unused;
    put_words(false, count);
}

static void put_translated(void *unused, size_t count)
{
    (void)unused;
    put_words(true, count);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    team = mpi_team();
    team.barrier = barrier;
    mpool_options_t options = {.struct_size = sizeof options, .context = peers_context};
    mpool_init();
    if (mpool_symheap_create("mpool=shadow,size=256M", &options, &team, 0, &heap) != MPOOL_OK)
        require(0, mpool_last_error());
    time_allocation(100);
    time_allocation(MOST_LIVE);
    blocks[0] = mpool_symheap_malloc(heap, 64);
    peers_put(heap, !team.rank, blocks[0], &team.rank, 1);
    peers_flush();
    compare("put_raw", put_raw, "put_translated", put_translated, 8, STREAM);
    mpool_symheap_destroy(heap);
    peers_close(&team);
    return MPI_Finalize();
}
