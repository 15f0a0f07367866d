/* Stands in for plan.c in a build without hwloc. */
#include "mpool_hwloc/plan.h"

mpool_status_t mpool_plan_make(const mpool_request_t *request, mpool_plan_t **plan)
{
    (void)request, (void)plan;
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "mpool was built without hwloc; rebuild it --with-hwloc");
}
