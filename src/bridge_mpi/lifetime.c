/* Joins mpool when MPI starts, and leaves it when MPI ends. */
#include "bridge.h"
#include "pools.h"
#include "program.h"

_Atomic(mpool_t *) mpool_bridge_default_pool;

static mpool_status_t join_mpool(void)
{
    mpool_status_t status = mpool_init();
    if (status != MPOOL_OK)
        return status;
    mpool_t *pool = NULL;
    status = mpool_bridge_pool_for(NULL, &pool);
    /* Of threads that race here, one keeps its mpool_init(). */
    if (status != MPOOL_OK ||
        !atomic_compare_exchange_strong(&mpool_bridge_default_pool, &(mpool_t *){NULL}, pool))
        mpool_finalize();
    return status;
}

int mpool_bridge_start(void)
{
    mpool_status_t status = mpool_bridge_default_pool ? MPOOL_OK : join_mpool();
    return status == MPOOL_OK ? MPI_SUCCESS
                              : mpool_bridge_raise(MPI_COMM_WORLD, MPI_ERR_OTHER, "start-up");
}

MPOOL_API int MPI_Init(int *argc, char ***argv)
{
    int result = mpool_bridge_suits_program() ? MPIS_OWN(MPI_Init)(argc, argv) : MPI_ERR_OTHER;
    return result == MPI_SUCCESS ? mpool_bridge_start() : result;
}
BOTH_NAMES(MPI_Init);

MPOOL_API int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int result = mpool_bridge_suits_program()
                     ? MPIS_OWN(MPI_Init_thread)(argc, argv, required, provided)
                     : MPI_ERR_OTHER;
    return result == MPI_SUCCESS ? mpool_bridge_start() : result;
}
BOTH_NAMES(MPI_Init_thread);

/* mpool goes last, since attribute callbacks may still allocate and free. */
MPOOL_API int MPI_Finalize(void)
{
    int result = MPIS_OWN(MPI_Finalize)();
    if (atomic_exchange(&mpool_bridge_default_pool, NULL))
        mpool_finalize();
    return result;
}
BOTH_NAMES(MPI_Finalize);
