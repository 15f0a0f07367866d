/* MPI_Alloc_mem and MPI_Free_mem with 1,000 live blocks; it knows nothing of mpool. */
#include "measure.h"

#include <mpi.h>

#define LIVE 1000
#define STREAM 65536

static uint16_t victims[STREAM];
static void *live[LIVE];

static void churn(void *size, size_t steps)
{
    for (size_t i = 0; i < steps; i++) {
        MPI_Free_mem(live[victims[i]]);
        MPI_Alloc_mem(*(MPI_Aint *)size, MPI_INFO_NULL, &live[victims[i]]);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    uint64_t seed = 1;
    for (size_t i = 0; i < STREAM; i++)
        victims[i] = (uint16_t)(next_random(&seed) % LIVE);
    for (int argument = 1; argument < argc; argument++) {
        MPI_Aint size = strtol(argv[argument], NULL, 10);
        for (size_t i = 0; i < LIVE; i++)
            MPI_Alloc_mem(size, MPI_INFO_NULL, &live[i]);
        printf("%s %.2f\n", argv[argument], median_ns(churn, &size, STREAM));
        for (size_t i = 0; i < LIVE; i++)
            MPI_Free_mem(live[i]);
    }
    MPI_Finalize();
    return 0;
}
