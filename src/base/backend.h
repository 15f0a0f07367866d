/* Gives a new pool its modules. Under the runtime lock. */
#ifndef MPOOL_BASE_BACKEND_H
#define MPOOL_BASE_BACKEND_H

#include "base/pool.h"
#include "base/request.h"

/* Selects and creates. On failure the pool may have a module left, for mpool_backends_close(). */
mpool_status_t mpool_backends_open(mpool_t *pool, mpool_request_t *request);

/* Needs no lock. */
void mpool_backends_close(mpool_t *pool);

#endif
