/* Stands in for keys.c in a build without UCX. */
#include "symheap/keys.h"

#define DECLINE()                                                                                  \
    MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "mpool was built without UCX; rebuild it --with-ucx")

mpool_status_t mpool_ucx_key_unpack(void *endpoint, const void *packed, void **key)
{
    (void)endpoint, (void)packed, (void)key;
    return DECLINE();
}

mpool_status_t mpool_ucx_key_pointer(void *key, uint64_t address, void **direct)
{
    (void)key, (void)address, (void)direct;
    return DECLINE();
}

void mpool_ucx_key_destroy(void *key)
{
    (void)key;
}
