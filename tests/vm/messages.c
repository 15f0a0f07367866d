/*
 * An MPI program that knows nothing of mpool. It sends from blocks whose pages come and go, so a
 * stale registration would deliver old contents. Then it forks on a node that is nearly full.
 */
#include "nodes.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define MIB ((size_t)1 << 20)

static char common_block[8 * MIB];

static int exchange(int rank)
{
    int wrong = 0;
    char *block = NULL;
    for (int round = 1; round <= 12; round++) {
        size_t size = MIB + (size_t)round % 3 * MIB / 2;
        block = realloc(block, size); // NOLINT(bugprone-suspicious-realloc-usage)
        memset(block, rank == round % 2 ? round : 0, size);
        MPI_Bcast(block, (int)size, MPI_BYTE, round % 2, MPI_COMM_WORLD);
        wrong += block[0] != round || memcmp(block, block + 1, size - 1) != 0;
        if (round % 3 == 0) {
            free(block);
            block = NULL;
        }
    }
    free(block);
    return wrong;
}

static int fork_and_write(size_t size)
{
    char *block = memset(malloc(size), 1, size);
    report_share("heap", block, size);
    fflush(stdout);
    pid_t child = fork();
    int saw_all = block[size - 1] == 1;
    memset(block, 2 + !child, size);
    if (child == 0)
        _exit(!saw_all);
    int status = -1;
    waitpid(child, &status, 0);
    status |= block[0] != 2;
    free(block);
    return status;
}

int main(int argc, char **argv)
{
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    report_share("static data", common_block, sizeof common_block);
    printf("%d messages were wrong\n", exchange(rank));
    MPI_Finalize();
    printf("the child's status is %d\n", fork_and_write(argc > 1 ? 150 * MIB : MIB));
    return 0;
}
