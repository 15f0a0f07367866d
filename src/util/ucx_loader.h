/* Loads a UCX library without harming the host's memory hooks or signal handlers. */
#ifndef MPOOL_UTIL_UCX_LOADER_H
#define MPOOL_UTIL_UCX_LOADER_H

#include "util/library.h"

/* What a symmetric heap's base is aligned to where UCX chooses it, so that offsets agree. */
#define MPOOL_SEGMENT_ALIGN (2 * MPOOL_MIB)

/* False if loading UCX would put its hooks over another library's. */
bool mpool_ucx_may_load(void);

/* As mpool_library_open(), once mpool_ucx_may_load() has agreed. */
mpool_status_t mpool_ucx_open(mpool_library_t *library);

#endif
