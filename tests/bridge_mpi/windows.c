/* MPI_Win_allocate through the bridge. Usage: windows COMPONENT|own */
#include "../support/require.h"

#include <mpi.h>
#include <mpool/mpool.h>
#include <string.h>

static int rank, size;

static int allocate(const char *hints, MPI_Aint bytes, int **base, MPI_Win *window)
{
    MPI_Info info;
    MPI_Info_create(&info);
    if (hints)
        MPI_Info_set(info, "mpool_hints", hints);
    int result = MPI_Win_allocate(bytes, sizeof(int), info, MPI_COMM_WORLD, base, window);
    MPI_Info_free(&info);
    int error_class = 0;
    MPI_Error_class(result, &error_class);
    return error_class;
}

static void use_and_free(int *base, MPI_Win window)
{
    int *flavor = NULL;
    int found = 0;
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    REQUIRE(found && *flavor == MPI_WIN_FLAVOR_ALLOCATE);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 3, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    REQUIRE(base[3] == (rank + size - 1) % size);
    REQUIRE(MPI_Win_free(&window) == MPI_SUCCESS && mpool_usable_size(base) == 0);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int *base = NULL;
    MPI_Win window;
    REQUIRE(allocate(NULL, 4096, &base, &window) == MPI_SUCCESS);
    REQUIRE(strcmp(mpool_find(base) ? mpool_component_name(mpool_find(base)) : "own", argv[1]) ==
            0);
    use_and_free(base, window);
    if (argc == 2) {
        /* One process's hints are enough, and one's failure is everyone's. */
        const char *hints = rank == 0 ? "mpool=system,size=1M" : NULL;
        REQUIRE(allocate(hints, 4096, &base, &window) == MPI_SUCCESS && mpool_find(base));
        mpool_t *pool = mpool_find(base);
        use_and_free(base, window);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        REQUIRE(allocate(hints, 2 << 20, &base, &window) == MPI_ERR_NO_MEM);
        REQUIRE(allocate(rank ? NULL : "tipe=hbw", 8, &base, &window) == MPI_ERR_INFO_VALUE);
        REQUIRE(allocate(hints, rank ? 0 : 8, &base, &window) == MPI_SUCCESS);
        MPI_Win_free(&window);
        mpool_stats_t stats = {.struct_size = sizeof stats};
        REQUIRE(mpool_get_stats(pool, &stats) == MPOOL_OK && stats.live_blocks == 0);
    }
    MPI_Finalize();
    puts("all as expected");
    return 0;
}
