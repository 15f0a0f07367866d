#include "util/ucp.h"

#include "util/ucx_loader.h"

#define SYMBOL(name) MPOOL_SYMBOL(mpool_ucp_t, name),

mpool_ucp_t mpool_ucp;

mpool_status_t mpool_ucp_load(void)
{
    static const mpool_symbol_t symbols[] = {MPOOL_UCP_FUNCTIONS(SYMBOL)};
    static mpool_library_t library = MPOOL_LIBRARY("libucp.so.0", symbols, mpool_ucp);
    return mpool_ucx_open(&library);
}

mpool_status_t mpool_ucp_status(const char *call, ucs_status_t result)
{
    if (result == UCS_OK)
        return MPOOL_OK;
    if (result == UCS_ERR_NO_MEMORY)
        return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                          "%s is out of memory; lower size=, or raise `ulimit -l`", call);
    return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "%s failed: %s; UCX_LOG_LEVEL=info says more", call,
                      mpool_ucp.ucs_status_string(result));
}
