/* Writes one byte past a block of MPI_Alloc_mem. */
#include <mpi.h>

int main(int argc, char **argv)
{
    char *block = NULL;
    MPI_Init(&argc, &argv);
    MPI_Alloc_mem(64, MPI_INFO_NULL, &block);
    block[64] = 1;
    return MPI_Finalize();
}
