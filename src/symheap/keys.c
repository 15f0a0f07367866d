#include "symheap/keys.h"

#include "util/ucp.h"

mpool_status_t mpool_ucx_key_unpack(void *endpoint, const void *packed, void **key)
{
    ucp_rkey_h unpacked = NULL;
    mpool_status_t status = mpool_ucp_load();
    if (status == MPOOL_OK)
        status = MPOOL_UCP(ucp_ep_rkey_unpack, endpoint, packed, &unpacked);
    if (status == MPOOL_OK)
        *key = unpacked;
    return status;
}

mpool_status_t mpool_ucx_key_pointer(void *key, uint64_t address, void **direct)
{
    if (mpool_ucp.ucp_rkey_ptr(key, address, direct) != UCS_OK)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "UCX can't map that peer's memory: it is on another machine, or UCX did "
                          "not allocate it; use mpool_symheap_remote");
    return MPOOL_OK;
}

void mpool_ucx_key_destroy(void *key)
{
    mpool_ucp.ucp_rkey_destroy(key);
}
