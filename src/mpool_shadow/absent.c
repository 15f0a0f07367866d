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

mpool_status_t mpool_ucx_key_unpack(void *endpoint, const void *packed, void **key)
{
    (void)endpoint, (void)packed, (void)key;
    return mpool_ucx_check();
}

mpool_status_t mpool_ucx_key_pointer(void *key, uint64_t address, void **direct)
{
    (void)key, (void)address, (void)direct;
    return mpool_ucx_check();
}

void mpool_ucx_key_destroy(void *key)
{
    (void)key;
}
