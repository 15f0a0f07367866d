#include "base/nesting.h"

#include "base/address_map.h"
#include "base/audit.h"

mpool_status_t mpool_nesting_attach(mpool_t *pool, mpool_options_t *options)
{
    mpool_owner_t owner;
    /* A freed block that a debugger holds back would pass for a live one. */
    if (options->base && mpool_address_map_find(options->base, NULL, &owner) &&
        owner.pool->state == MPOOL_POOL_OPEN)
        mpool_audit_drain(owner.pool);
    if (!options->base || !mpool_address_map_find(options->base, NULL, &owner))
        return MPOOL_OK;
    mpool_status_t status = mpool_pool_resolve(&owner.pool, true);
    if (status != MPOOL_OK)
        return status;
    mpool_backend_t *host = mpool_pool_backend(owner.pool, owner.module);
    if (!host->ops.lend)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the range is in a %s pool, which can't lend a block to another pool",
                          owner.pool->component);
    status = host->ops.lend(host->module, options->base, options->size, true, &pool->host.block);
    if (status != MPOOL_OK)
        return status;
    pool->host.pool = owner.pool;
    pool->host.backend = host;
    pool->on_device = owner.pool->on_device;
    owner.pool->guests++;
    if (!options->copy && !options->zero) {
        options->copy = host->ops.copy;
        options->zero = host->ops.zero;
        options->arg = host->module;
    }
    return MPOOL_OK;
}

static bool is_block_shared(const mpool_t *pool, const mpool_list_t *pools)
{
    MPOOL_LIST_EACH (at, pools) {
        const mpool_t *other = MPOOL_CONTAINER_OF(at, mpool_t, link);
        if (other != pool && other->host.pool == pool->host.pool &&
            other->host.block == pool->host.block)
            return true;
    }
    return false;
}

void mpool_nesting_detach(mpool_t *pool, const mpool_list_t *pools)
{
    if (!pool->host.pool)
        return;
    if (--pool->host.pool->guests == 0 || !is_block_shared(pool, pools)) {
        mpool_backend_t *host = pool->host.backend;
        host->ops.lend(host->module, pool->host.block, 1, false, &pool->host.block);
    }
    pool->host.pool = NULL;
}
