/* An MPI program that knows nothing of mpool. Its first two windows are too large on rank 1. */
#include "nodes.h"

#include <mpi.h>
#include <stdbool.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 4; turn++) {
        bool shared = turn % 2;
        MPI_Aint size = ((turn < 2 && rank == 1 ? 300 : 8) << 20) + 24;
        void *base = NULL;
        MPI_Win window;
        int code = (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(
            size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
        if (code == MPI_SUCCESS) {
            report_share(shared ? "shared window" : "window", base, (size_t)size);
            MPI_Win_fence(0, window);
            MPI_Put(&rank, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
            MPI_Win_fence(0, window);
            if (*(int *)base != 1 - rank)
                MPI_Abort(MPI_COMM_WORLD, 1);
            MPI_Win_free(&window);
        } else {
            char text[MPI_MAX_ERROR_STRING];
            MPI_Error_string(code, text, &code);
            printf("rank %d, turn %d: %s\n", rank, turn, text);
        }
    }
    return MPI_Finalize();
}
