/* Loads a UCX library without harming the host's memory hooks or signal handlers. */
#ifndef MPOOL_MONITOR_UCX_LOADER_H
#define MPOOL_MONITOR_UCX_LOADER_H

#include "util/library.h"

/* Fails if loading UCX would put its hooks over another library's. */
mpool_status_t mpool_ucx_may_load(void);

/* As mpool_library_open(). */
mpool_status_t mpool_ucx_open(const char *file, const mpool_symbol_t *symbols, size_t count,
                              void *table, void **handle);

#endif
