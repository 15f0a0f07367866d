/*
 * An ordinary MPI program, which knows nothing of mpool: heat spreads over a grid from malloc,
 * from sources in a static array. Usage: mpiexec -n 2 [mpool_run --serve all] stencil [MIB]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WIDTH 1024
#define SOURCES (1 << 20)
#define STEPS 10

typedef double row_t[WIDTH];

static double sources[SOURCES];

static void swap_edges(row_t *grid, long rows, int rank, int ranks)
{
    int up = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int down = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    MPI_Sendrecv(grid[1], WIDTH, MPI_DOUBLE, up, 0, grid[rows - 1], WIDTH, MPI_DOUBLE, down, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(grid[rows - 2], WIDTH, MPI_DOUBLE, down, 0, grid[0], WIDTH, MPI_DOUBLE, up, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void spread(row_t *from, row_t *to, long rows)
{
    for (long y = 1; y < rows - 1; y++) {
        for (long x = 1; x < WIDTH - 1; x++)
            to[y][x] = sources[(y * WIDTH + x) % SOURCES] +
                       (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]) / 4;
    }
}

int main(int argc, char **argv)
{
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long rows = ((argc > 1 ? strtol(argv[1], NULL, 10) : 200) << 20) / (long)sizeof(row_t) / 2;
    row_t *grids[] = {calloc((size_t)rows, sizeof(row_t)), calloc((size_t)rows, sizeof(row_t))};
    if (!grids[0] || !grids[1]) {
        perror("calloc");
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
    for (long i = 0; i < SOURCES; i++)
        sources[i] = (double)((i + rank) % 7);
    for (int step = 0; step < STEPS; step++) {
        swap_edges(grids[step % 2], rows, rank, ranks);
        spread(grids[step % 2], grids[1 - step % 2], rows);
    }
    double heat = 0;
    MPI_Reduce(&grids[0][rows - 2][WIDTH / 2], &heat, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("after %d steps the heat is %.6f\n", STEPS, heat);
    free(grids[0]);
    free(grids[1]);
    return MPI_Finalize();
}
