/* Calls on a block, for any module. The fast path handles the common cases before these. */
#ifndef MPOOL_BASE_BLOCK_H
#define MPOOL_BASE_BLOCK_H

#include "base/runtime.h"
#include "pool/pool.h"

/* Turns NULL into the default pool, and fails unless the pool is open (or retired, if allowed). */
static inline mpool_status_t mpool_pool_resolve(mpool_t **pool, bool retired_too)
{
    if (!*pool && !(*pool = MPOOL_ACQUIRE(mpool_default_pool))) {
        mpool_status_t status = mpool_lookup(NULL, pool);
        if (status != MPOOL_OK)
            return status;
    }
    return mpool_pool_check(*pool, retired_too);
}

#define MPOOL_FAIL_UNSUPPORTED(pool, operation)                                                    \
    MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "a %s pool does not support %s", (pool)->component,        \
               operation)

void *mpool_block_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags);
mpool_status_t mpool_block_free(mpool_t *pool, void *block);

#endif
