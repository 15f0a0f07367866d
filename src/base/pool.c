/* Calls on a pool as a whole. */
#include "base/pool.h"

#include "base/audit.h"
#include "util/sized.h"

static mpool_stats_t backend_stats(const mpool_backend_t *backend)
{
    mpool_stats_t stats = {.struct_size = sizeof stats};
    if (backend->ops.stats)
        backend->ops.stats(backend->module, &stats);
    return stats;
}

mpool_stats_t mpool_pool_stats(mpool_t *pool)
{
    mpool_stats_t stats = backend_stats(&pool->primary);
    mpool_stats_t spilled = backend_stats(&pool->fallback);
    uint64_t frees = pool->frees;
    uint64_t allocations = pool->allocations;
    stats.in_use += spilled.in_use;
    stats.peak += spilled.peak;
    stats.reserved += spilled.reserved;
    stats.peak_reserved += spilled.peak_reserved;
    stats.largest_free = mpool_max(stats.largest_free, spilled.largest_free);
    stats.live_blocks += spilled.live_blocks + allocations - frees;
    stats.allocations += spilled.allocations + allocations;
    stats.source_maps += spilled.source_maps;
    stats.source_unmaps += spilled.source_unmaps;
    stats.fallback = pool->is_fallback ? stats.reserved : stats.fallback + spilled.reserved;
    if (pool->audit && pool->audit->marks) {
        stats.live_blocks = pool->audit->ledger.blocks;
        stats.in_use = pool->audit->ledger.bytes;
    }
    return stats;
}

mpool_status_t mpool_get_stats(mpool_t *pool, mpool_stats_t *stats)
{
    mpool_status_t status = mpool_pool_resolve(&pool, true);
    if (status != MPOOL_OK)
        return status;
    mpool_stats_t ours = mpool_pool_stats(pool);
    return mpool_sized_write(stats, &ours, sizeof ours, "mpool_stats_t");
}

mpool_status_t mpool_pool_trim(mpool_t *pool)
{
    const mpool_backend_t *primary = &pool->primary;
    const mpool_backend_t *fallback = &pool->fallback;
    mpool_audit_drain(pool);
    mpool_status_t status = primary->ops.trim ? primary->ops.trim(primary->module) : MPOOL_OK;
    return status == MPOOL_OK && fallback->ops.trim ? fallback->ops.trim(fallback->module) : status;
}

mpool_status_t mpool_trim(mpool_t *pool)
{
    mpool_status_t status = mpool_pool_resolve(&pool, true);
    if (status != MPOOL_OK)
        return status;
    if (!pool->primary.ops.trim)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "a %s pool does not support trim",
                          pool->component);
    return mpool_pool_trim(pool);
}

/* These three describe a handle in any state. */
static const mpool_t *pool_or_default(const mpool_t *pool)
{
    mpool_t *found = NULL;
    return pool || mpool_lookup(NULL, &found) != MPOOL_OK ? pool : found;
}

const char *mpool_component_name(const mpool_t *pool)
{
    pool = pool_or_default(pool);
    return pool ? pool->component : "";
}

unsigned mpool_capabilities(const mpool_t *pool)
{
    pool = pool_or_default(pool);
    return pool ? mpool_pool_capabilities(pool) : 0;
}

size_t mpool_default_alignment(const mpool_t *pool)
{
    pool = pool_or_default(pool);
    return pool ? pool->default_align : 0;
}

mpool_status_t mpool_on_release(mpool_t *pool, mpool_release_fn fn, void *arg)
{
    if (!fn)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_on_release needs a callback");
    mpool_status_t status = mpool_pool_resolve(&pool, true);
    return status == MPOOL_OK ? mpool_listeners_add(&pool->listeners, fn, arg) : status;
}

mpool_status_t mpool_off_release(mpool_t *pool, mpool_release_fn fn, void *arg)
{
    if (!pool && mpool_lookup(NULL, &pool) != MPOOL_OK)
        return mpool_last_status();
    /* A pool that mpool_finalize() closed has dropped its callbacks itself. */
    if (mpool_listeners_remove(&pool->listeners, fn, arg) || pool->state == MPOOL_POOL_CLOSED)
        return MPOOL_OK;
    return MPOOL_FAIL(MPOOL_ERR_NOT_FOUND, "the pool has no such callback; pass the function and "
                                           "argument that mpool_on_release got");
}

mpool_status_t mpool_release_memory(mpool_t *pool, void *base, size_t size)
{
    if (!pool) {
        mpool_listeners_notify(&mpool_process_listeners, base, size);
        return MPOOL_OK;
    }
    mpool_status_t status = mpool_pool_resolve(&pool, true);
    if (status != MPOOL_OK)
        return status;
    const mpool_backend_t *backend = &pool->primary;
    status = backend->ops.release_memory
                 ? backend->ops.release_memory(backend->module, base, size)
                 : MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                              "a %s pool does not support release_memory; only its callbacks ran",
                              pool->component);
    mpool_listeners_notify(&pool->listeners, base, size);
    return status;
}

/* Claims change before the observer is read, and it is set before it lists them: none is missed. */
mpool_status_t mpool_pool_claim(const mpool_owner_t *owner)
{
    mpool_status_t status = mpool_address_map_insert(owner, owner->pool->host.pool);
    const mpool_observer_t *observer = status == MPOOL_OK ? owner->pool->observer : NULL;
    if (observer && (status = observer->claimed(owner)) != MPOOL_OK) {
        mpool_address_map_remove(owner->pool, owner->base);
        observer->unclaimed(owner);
    }
    if (status == MPOOL_OK && owner->pool->audit)
        mpool_audit_claim(owner);
    return status;
}

mpool_status_t mpool_claim(mpool_t *pool, mpool_module_t *module, void *base, size_t size)
{
    if (!pool || !module)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_claim needs the pool and its module");
    return mpool_pool_claim(&(mpool_owner_t){pool, module, base, size, NULL});
}

mpool_status_t mpool_unclaim(mpool_t *pool, void *base)
{
    mpool_owner_t owner;
    if (!pool || !mpool_address_map_find(base, pool, &owner) || owner.base != base)
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "no claim of this pool starts at %p", base);
    if (pool->audit)
        mpool_audit_unclaim(&owner);
    mpool_listeners_notify(&pool->listeners, base, owner.size);
    mpool_listeners_notify(&mpool_process_listeners, base, owner.size);
    mpool_address_map_remove(pool, base);
    const mpool_observer_t *observer = pool->observer;
    if (observer)
        observer->unclaimed(&owner);
    return MPOOL_OK;
}
