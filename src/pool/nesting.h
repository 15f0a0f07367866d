/* Pools whose range lies in another pool's block: guests and their hosts. */
#ifndef MPOOL_POOL_NESTING_H
#define MPOOL_POOL_NESTING_H

#include "pool/request.h"

/*
 * If the request's range is another pool's, the new pool borrows that block, and the request
 * inherits what the host's memory can do.
 */
mpool_status_t mpool_nesting_attach(mpool_t *pool, mpool_request_t *request);

/* Lets the block be freed again, unless another pool lies in it too. */
void mpool_nesting_detach(mpool_t *pool);

#endif
