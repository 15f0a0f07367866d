/*
 * A one-sided halo exchange round a ring, whose message size changes each step, as it does with
 * moving particles. It knows nothing of mpool. Usage: mpiexec -n 2 [mpool_run] halo [STEPS]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_VALUES 256

int main(int argc, char **argv)
{
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 100000;
    int right = (rank + 1) % ranks;

    long *inbox = NULL;
    MPI_Win window;
    MPI_Alloc_mem(MOST_VALUES * sizeof *inbox, MPI_INFO_NULL, &inbox);
    MPI_Win_create(inbox, MOST_VALUES * sizeof *inbox, sizeof *inbox, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    MPI_Win_lock_all(0, window);
    long wrong = 0;
    double allocating = 0;
    double start = MPI_Wtime();
    for (long step = 0; step < steps; step++) {
        int count = 1 + (int)(step * 37 % MOST_VALUES);
        long *sent = NULL;
        long *echoed = NULL;
        double before = MPI_Wtime();
        MPI_Alloc_mem(count * (MPI_Aint)sizeof *sent, MPI_INFO_NULL, &sent);
        MPI_Alloc_mem(count * (MPI_Aint)sizeof *echoed, MPI_INFO_NULL, &echoed);
        allocating += MPI_Wtime() - before;
        for (int i = 0; i < count; i++)
            sent[i] = step + i;
        MPI_Put(sent, count, MPI_LONG, right, 0, count, MPI_LONG, window);
        MPI_Win_flush(right, window);
        MPI_Get(echoed, count, MPI_LONG, right, 0, count, MPI_LONG, window);
        MPI_Win_flush(right, window);
        for (int i = 0; i < count; i++)
            wrong += echoed[i] != step + i;
        before = MPI_Wtime();
        MPI_Free_mem(sent);
        MPI_Free_mem(echoed);
        allocating += MPI_Wtime() - before;
    }
    double total = MPI_Wtime() - start;
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Free_mem(inbox);

    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%ld steps in %.0f ms, %.0f ms of them allocating (timer included); %s\n", steps,
               total * 1e3, allocating * 1e3, wrong ? "VALUES WERE LOST" : "all values arrived");
    MPI_Finalize();
    return wrong != 0;
}
