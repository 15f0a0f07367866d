/* Stands in for ucm.c in a build without UCX. */
#include "monitor/monitor.h"

static mpool_status_t decline(void)
{
    return MPOOL_FAIL(
        MPOOL_ERR_UNAVAILABLE,
        "mpool was built without UCX; rebuild it --with-ucx, or " MPOOL_USE_MANUAL_TEXT);
}

mpool_monitor_t mpool_ucm_monitor = {
    .name = "ucm", .check = decline, .load = decline, .guard = mpool_monitor_zero};
