/* MPI_Alloc_mem through the bridge. It links libmpool only to ask where blocks came from. */
#include "../support/require.h"

#include <mpi.h>
#include <mpool/mpool.h>
#include <string.h>

static int alloc_with(const char *key, const char *value, MPI_Aint size, void **block)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    int result = MPI_Alloc_mem(size, info, block);
    MPI_Info_free(&info);
    return result;
}

static int is_error(int code, int expected_class, const char *part)
{
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    int error_class = 0;
    MPI_Error_class(code, &error_class);
    MPI_Error_string(code, text, &length);
    return error_class == expected_class && strstr(text, part);
}

int main(int argc, char **argv)
{
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    void *block = NULL;
    void *other = NULL;
    MPI_Alloc_mem(100, MPI_INFO_NULL, &block);
    REQUIRE(mpool_find(block) && strcmp(mpool_component_name(mpool_find(block)), argv[1]) == 0);
    if (argc > 2)
        MPI_Free_mem((char *)block + 1);

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REQUIRE(alloc_with("mpi_minimum_memory_alignment", "1048576", 8, &other) == MPI_SUCCESS);
    REQUIRE((uintptr_t)other % 1048576 == 0 && MPI_Free_mem(other) == MPI_SUCCESS);
    REQUIRE(is_error(MPI_Free_mem(other), MPI_ERR_BASE, "freed already"));
    REQUIRE(is_error(MPI_Free_mem(&other), MPI_ERR_BASE, "in no pool"));

    REQUIRE(alloc_with("mpool_hints", "mpool=system,size=1M", 1 << 20, &other) == MPI_SUCCESS);
    REQUIRE(mpool_find(other) != mpool_find(block));
    void *untouched = &other;
    REQUIRE(is_error(alloc_with("mpool_hints", "mpool=system,size=1M", 1, &untouched),
                     MPI_ERR_NO_MEM, "raise the hint size="));
    REQUIRE(is_error(alloc_with("mpool_hints", "tipe=hbw", 1, &untouched), MPI_ERR_INFO_VALUE,
                     "did you mean type"));
    REQUIRE(is_error(alloc_with("mpi_minimum_memory_alignment", "3", 1, &untouched),
                     MPI_ERR_INFO_VALUE, "power of two"));
    REQUIRE(is_error(MPI_Alloc_mem(-1, MPI_INFO_NULL, &untouched), MPI_ERR_ARG, "negative"));
    REQUIRE(untouched == &other && MPI_Free_mem(other) == MPI_SUCCESS);
    REQUIRE(MPI_Alloc_mem(0, MPI_INFO_NULL, &other) == MPI_SUCCESS);
    REQUIRE(MPI_Free_mem(other) == MPI_SUCCESS);
    MPI_Finalize();
    REQUIRE(MPI_Free_mem(block) == MPI_SUCCESS);
    puts("all as expected");
    return 0;
}
