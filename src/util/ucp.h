/* The functions of UCX's UCP library that mpool calls, loaded at first need. */
#ifndef MPOOL_UTIL_UCP_H
#define MPOOL_UTIL_UCP_H

#include "util/library.h"

#include <ucp/api/ucp.h>

// clang-format off
#define MPOOL_UCP_FUNCTIONS(X)                                                                     \
    X(ucp_init_version) X(ucp_cleanup) X(ucp_mem_map) X(ucp_mem_unmap) X(ucp_mem_query)            \
    X(ucp_rkey_pack) X(ucp_rkey_buffer_release) X(ucp_ep_rkey_unpack) X(ucp_rkey_ptr)              \
    X(ucp_rkey_destroy) X(ucs_status_string) X(ucp_config_read) X(ucp_config_release)
// clang-format on

#define MPOOL_UCP_MEMBER(name) MPOOL_FUNCTION(name);
typedef struct {
    MPOOL_UCP_FUNCTIONS(MPOOL_UCP_MEMBER)
} mpool_ucp_t;

extern mpool_ucp_t mpool_ucp;

mpool_status_t mpool_ucp_load(void);

/* Calls UCP, and words a failure. */
#define MPOOL_UCP(name, ...) mpool_ucp_status(#name, mpool_ucp.name(__VA_ARGS__))
mpool_status_t mpool_ucp_status(const char *call, ucs_status_t result);

#endif
