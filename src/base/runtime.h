/* The library's life between mpool_init() and the last mpool_finalize(). */
#ifndef MPOOL_BASE_RUNTIME_H
#define MPOOL_BASE_RUNTIME_H

#include <mpool/status.h>
#include <stdbool.h>

/*
 * Guards parameters, components and the list of pools. It is recursive, because a component's
 * `query` and `create` run under it and call back in.
 */
void mpool_runtime_lock(void);
void mpool_runtime_unlock(void);

bool mpool_runtime_is_open(void);

/* Takes the lock if mpool is initialised, and fails without it otherwise. */
mpool_status_t mpool_runtime_enter(void);

#endif
