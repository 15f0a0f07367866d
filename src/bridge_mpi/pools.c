#include "pools.h"

#include <mpool/param.h>
#include <stdio.h>
#include <string.h>

const char *mpool_bridge_param(const char *name)
{
    mpool_param_info_t param = {.struct_size = sizeof param};
    return mpool_param_get(name, &param) == MPOOL_OK ? param.value : "";
}

/* CUDA-aware MPIs need legacy IPC handles. Hints that say shareable=no conflict, and stand. */
static mpool_status_t make_shareable(const char *hints, mpool_t **pool)
{
    char shareable[4200];
    snprintf(shareable, sizeof shareable, "%s,shareable=yes",
             hints && *hints ? hints : mpool_bridge_param("mpool_base_default_hints"));
    mpool_status_t status = mpool_lookup(shareable, pool);
    return status == MPOOL_ERR_BAD_HINT ? MPOOL_OK : status;
}

mpool_status_t mpool_bridge_pool_for(const char *hints, mpool_t **pool)
{
    mpool_status_t status = mpool_lookup(hints, pool);
    if (status != MPOOL_OK || (mpool_capabilities(*pool) & MPOOL_CAN_MPI_ALLOC_MEM))
        return status;
    if (strcmp(mpool_component_name(*pool), "gpu") == 0)
        return make_shareable(hints, pool);
    return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                      "this %s pool is not fit for MPI_Alloc_mem; choose other hints",
                      mpool_component_name(*pool));
}
