/*
 * A distributed hash table on the symmetric heap. A rank claims a slot anywhere with an atomic,
 * puts the value, and reads with gets; the slot's owner takes no part. Usage: mpiexec -n 4
 * hash_table
 */
#include "mpi_team.h"

#include <stdio.h>

#define SLOTS_PER_RANK 16384U
#define KEYS_PER_RANK 8000U

typedef struct {
    uint64_t key, value; /* key 0 is a vacant slot */
} slot_t;

static mpool_team_t team;
static mpool_symheap_t *heap;
static slot_t *slots;

/* Linear probing, round all the ranks' slots. */
static slot_t *probe(uint64_t key, uint64_t step, int *rank)
{
    uint64_t index =
        ((key * 0x9e3779b97f4a7c15U >> 24) + step) % ((uint64_t)team.size * SLOTS_PER_RANK);
    *rank = (int)(index / SLOTS_PER_RANK);
    return &slots[index % SLOTS_PER_RANK];
}

static void insert(uint64_t key, uint64_t value)
{
    for (uint64_t step = 0;; step++) {
        int rank = 0;
        slot_t *slot = probe(key, step, &rank);
        uint64_t found = peers_compare_swap(heap, rank, &slot->key, 0, key);
        if (found == 0 || found == key) {
            peers_put(heap, rank, &slot->value, &value, sizeof value);
            return;
        }
    }
}

static uint64_t look_up(uint64_t key)
{
    for (uint64_t step = 0;; step++) {
        int rank = 0;
        slot_t found;
        const slot_t *slot = probe(key, step, &rank);
        peers_get(heap, rank, &found, slot, sizeof found);
        if (found.key == 0 || found.key == key)
            return found.value;
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    team = mpi_team();
    mpool_options_t options = {.struct_size = sizeof options, .context = peers_context};
    mpool_init(); /* if this fails, so does the next call, on every rank */
    if (mpool_symheap_create("mpool=shadow,size=4M", &options, &team, 0, &heap) != MPOOL_OK ||
        !(slots = mpool_symheap_calloc(heap, SLOTS_PER_RANK, sizeof *slots))) {
        fprintf(stderr, "%s\n", mpool_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    uint64_t first = 1 + (uint64_t)team.rank * KEYS_PER_RANK;
    for (uint64_t key = first; key < first + KEYS_PER_RANK; key++)
        insert(key, key * key);
    peers_flush();
    mpi_barrier(NULL);
    long wrong = look_up(UINT64_MAX) != 0;
    for (uint64_t key = 1; key <= (uint64_t)team.size * KEYS_PER_RANK; key++)
        wrong += look_up(key) != key * key;

    mpool_symheap_destroy(heap);
    mpool_finalize();
    peers_close(&team);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (team.rank == 0)
        printf("every rank looked up %u keys: %ld wrong\n", (unsigned)team.size * KEYS_PER_RANK,
               wrong);
    MPI_Finalize();
    return wrong != 0;
}
