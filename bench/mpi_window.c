/* One-sided calls on two ranks, and making a window of 1 GiB; it knows nothing of mpool. */
#include "measure.h"

#include <mpi.h>

static MPI_Win window;
static long value, result;

static void communicate(void *operation, size_t steps)
{
    for (size_t i = 0; i < steps; i++) {
        if (*(char *)operation == 'p')
            MPI_Put(&value, 1, MPI_LONG, 1, 8192, 1, MPI_LONG, window);
        else if (*(char *)operation == 'g')
            MPI_Get(&value, 1, MPI_LONG, 1, 8192, 1, MPI_LONG, window);
        else
            MPI_Fetch_and_op(&value, &result, MPI_LONG, 1, 8192, MPI_SUM, window);
        MPI_Win_flush(1, window);
    }
}

int main(int argc, char **argv)
{
    int rank = 0;
    void *base = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    size_t size = rank == 1 ? (size_t)1 << 30 : 1 << 20;
    double start = now_ns();
    MPI_Win_allocate((MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    write_pages(base, 0, size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("make %.0f\n", (now_ns() - start) / 1e6);
        MPI_Win_lock_all(0, window);
        for (char **name = (char *[]){"put", "get", "add", NULL}; *name; name++)
            printf("%s %.2f\n", *name, median_ns(communicate, *name, 200000));
        MPI_Win_unlock_all(window);
    }
    MPI_Win_free(&window);
    return MPI_Finalize();
}
