/*
 * Large messages between two ranks of a node, with one copy: the sender passes only a handle, and
 * the receiver copies straight from the sender's block. Usage: mpiexec -n 2 one_copy [HINTS]
 */
#include <mpi.h>
#include <mpool/share.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE (4 << 20)
#define MESSAGES 100

static void check(mpool_status_t status)
{
    if (status != MPOOL_OK) {
        fprintf(stderr, "%s\n", mpool_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void send_block(const void *block, int rank)
{
    mpool_handle_t handle;
    check(mpool_export(block, &handle));
    MPI_Send(&handle, sizeof handle, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(mpool_withdraw(&handle));
}

static void receive_block(void *buffer, size_t size, int rank)
{
    mpool_handle_t handle;
    void *theirs = NULL;
    MPI_Recv(&handle, sizeof handle, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(mpool_open(&handle, 0, &theirs, NULL));
    memcpy(buffer, theirs, size);
    check(mpool_close(theirs));
    MPI_Send(NULL, 0, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    int rank = 0;
    mpool_t *pool = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    check(mpool_init());
    check(mpool_lookup(argc > 1 ? argv[1] : "type=dram,shareable=yes", &pool));
    char *block = mpool_alloc(pool, MESSAGE, 0, 0);
    check(block ? MPOOL_OK : mpool_last_status());
    int wrong = 0;
    for (int message = 0; block && message < MESSAGES; message++) {
        if (rank == 0)
            send_block(memset(block, message, MESSAGE), 1);
        if (rank == 1) {
            receive_block(block, MESSAGE, 0);
            wrong += block[0] != message || block[MESSAGE - 1] != message;
        }
    }
    if (rank == 1)
        printf("%d messages of %d MiB: %d wrong\n", MESSAGES, MESSAGE >> 20, wrong);
    mpool_free(pool, block);
    mpool_finalize();
    MPI_Finalize();
    return wrong != 0;
}
