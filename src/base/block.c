#include "base/block.h"

#include "util/block_errors.h"

void *mpool_block_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags)
{
    if (mpool_check_alloc_args(align, flags) != MPOOL_OK || size == 0 ||
        mpool_pool_resolve(&pool, false) != MPOOL_OK)
        return NULL;
    mpool_module_t *module = pool->module;
    void *block = NULL;
    mpool_status_t status =
        module->alloc
            ? module->alloc(module, size, align ? align : pool->default_align, flags, &block)
            : MPOOL_FAIL_UNSUPPORTED(pool, "alloc");
    return mpool_error_adopt(status, pool->component) == MPOOL_OK ? block : NULL;
}

static MPOOL_NOINLINE mpool_status_t fail_wrong_pool(const void *block, const mpool_t *owner)
{
    if (!owner)
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,
                          "%p is in no pool: mpool did not allocate it, or it was freed already",
                          block);
    return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,
                      "%p belongs to another pool (%s); pass that pool, or NULL", block,
                      owner->component);
}

/* Where a guest has no block of its own, the pointer can only mean the block that it lies in. */
static bool is_host_block(const mpool_t *guest, const void *block)
{
    return guest->host_block == block && guest->module->inspect && !mpool_usable_size(block);
}

/* A module that claims nothing judges the pointers that no other pool owns. */
static mpool_status_t find_owner(mpool_t **pool, const void *block)
{
    mpool_owner_t owner = {0};
    if (mpool_address_map_find(block, *pool, &owner) && !*pool) {
        *pool = owner.pool;
        mpool_status_t status = mpool_pool_check(*pool, true);
        return status == MPOOL_OK && is_host_block(*pool, block) ? MPOOL_FAIL_LENT(block) : status;
    }
    if (!*pool || (!owner.pool && mpool_find(block))) {
        fail_wrong_pool(block, mpool_find(block));
        return MPOOL_ERR_BAD_POINTER;
    }
    return mpool_pool_check(*pool, true);
}

mpool_status_t mpool_block_free(mpool_t *pool, void *block)
{
    if (!block)
        return MPOOL_OK;
    mpool_status_t status = find_owner(&pool, block);
    if (status != MPOOL_OK)
        return status;
    mpool_module_t *module = pool->module;
    if (!module->free)
        return MPOOL_FAIL_UNSUPPORTED(pool, "free");
    /* A heap sees to that itself, and only when it has to. */
    bool may_linger = pool->is_layered;
    if (may_linger)
        pool->lingering++;
    status = mpool_error_adopt(module->free(module, block), pool->component);
    if (may_linger)
        pool->lingering--;
    return status;
}

void *mpool_realloc(mpool_t *pool, void *ptr, size_t size)
{
    if (!ptr)
        return mpool_alloc(pool, size, 0, 0);
    if (size == 0) {
        mpool_free(pool, ptr);
        return NULL;
    }
    if (find_owner(&pool, ptr) != MPOOL_OK)
        return NULL;
    mpool_module_t *module = pool->module;
    void *resized = NULL;
    bool may_change_tiers = pool->is_layered;
    if (may_change_tiers)
        pool->lingering++;
    mpool_status_t status = module->realloc ? module->realloc(module, ptr, size, &resized)
                                            : MPOOL_FAIL_UNSUPPORTED(pool, "realloc");
    if (may_change_tiers && resized != ptr)
        pool->moves++;
    if (may_change_tiers)
        pool->lingering--;
    return mpool_error_adopt(status, pool->component) == MPOOL_OK ? resized : NULL;
}

mpool_status_t mpool_pool_module(mpool_t *pool, const void *block, mpool_module_t **module)
{
    if (!module)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the place for the module is NULL");
    if (!pool && block && !(pool = mpool_find(block)))
        return MPOOL_FAIL_NOT_A_BLOCK(block);
    mpool_status_t status = mpool_pool_resolve(&pool, block != NULL);
    if (status == MPOOL_OK)
        *module = pool->module;
    return status;
}
