/* MPI_Alloc_mem of device memory, which is shareable unless the hints say not. */
#include "../support/require.h"

#include <mpi.h>
#include <mpool/gpu.h>

static mpool_status_t export_with(const char *key, const char *hints)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, hints);
    void *block = NULL;
    MPI_Alloc_mem(1000, info, &block);
    MPI_Info_free(&info);
    REQUIRE(!(mpool_capabilities(mpool_find(block)) & MPOOL_CAN_CPU_ACCESS));
    mpool_gpu_handle_t handle;
    mpool_status_t status = mpool_gpu_export(block, &handle);
    REQUIRE(status != MPOOL_OK || mpool_gpu_withdraw(&handle) == MPOOL_OK);
    MPI_Free_mem(block);
    return status;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    REQUIRE(export_with("mpool_hints", "type=cuda:device") == MPOOL_OK);
    REQUIRE(export_with("mpool_hints", "type=cuda:device,shareable=no") == MPOOL_ERR_NOT_SUPPORTED);
    REQUIRE(export_with("mpi_memory_alloc_kinds", "cuda:device,system") == MPOOL_OK);
    puts("all as expected");
    return MPI_Finalize();
}
