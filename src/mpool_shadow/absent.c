/* Stands in for segment.c in a build without UCX. */
#include "mpool_shadow/segment.h"

mpool_status_t mpool_ucx_check(void)
{
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "mpool was built without UCX; rebuild it --with-ucx");
}

mpool_status_t mpool_ucx_segment_open(mpool_ucx_segment_t *segment, bool allocate)
{
    (void)segment, (void)allocate;
    return mpool_ucx_check();
}

void mpool_ucx_segment_close(const mpool_ucx_segment_t *segment)
{
    (void)segment;
}
