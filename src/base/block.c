#include "base/block.h"

#include "base/address_map.h"
#include "base/audit.h"
#include "util/error.h"
#include "util/log.h"

#include <string.h>

mpool_status_t mpool_fail_not_a_block(const void *pointer)
{
    return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,
                      "no live block starts at %p: it was freed already, or points inside a block",
                      pointer);
}

mpool_status_t mpool_fail_lent(const void *block)
{
    return MPOOL_FAIL(MPOOL_ERR_BUSY, "the block at %p holds another pool; destroy that one first",
                      block);
}

mpool_status_t mpool_fail_not_in_one_block(const void *base, size_t size)
{
    return MPOOL_FAIL(MPOOL_ERR_INVALID,
                      "the %zu bytes at %p are another pool's, but not within one live block of it",
                      size, base);
}

static mpool_status_t fail_unsupported(const mpool_t *pool, const char *operation)
{
    return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "a %s pool does not support %s", pool->component,
                      operation);
}

/* For a module that returned an error without wording it. */
static mpool_status_t checked(const mpool_t *pool, mpool_status_t status)
{
    return MPOOL_LIKELY(status == MPOOL_OK) ? status : mpool_error_adopt(status, pool->component);
}

static mpool_status_t alloc_in(mpool_t *pool, const mpool_backend_t *backend, size_t size,
                               size_t align, unsigned flags, void **block)
{
    mpool_status_t status = backend->ops.alloc(backend->module, size, align, flags, block);
    if (status == MPOOL_OK && !backend->ops.stats)
        pool->allocations++;
    return status;
}

/* Allocates `size` in the fallback, or moves `block` there, if the primary is out of memory. */
static MPOOL_NOINLINE mpool_status_t serve_with_fallback(mpool_t *pool, void *block, size_t size,
                                                         size_t align, unsigned flags,
                                                         void **result)
{
    const mpool_backend_t *primary = &pool->primary;
    mpool_module_t *dram = pool->fallback.module;
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    mpool_status_t status = block ? primary->ops.realloc(primary->module, block, size, result)
                                  : alloc_in(pool, primary, size, align, flags, result);
    if (status != MPOOL_ERR_NO_MEMORY || (block && !primary->ops.inspect))
        return status;
    if (!atomic_exchange(&pool->warned_full, true))
        mpool_log(MPOOL_LOG_WARNING, "going on in plain DRAM: %s", mpool_last_error());
    status = block ? mpool_block_move(&primary->ops, primary->module, dram, block, size, result)
                   : alloc_in(pool, &pool->fallback, size, align, flags, result);
    if (status != MPOOL_OK)
        return status;
    if (block && !primary->ops.stats)
        pool->frees++;
    mpool_error_restore(&saved);
    return MPOOL_OK;
}

mpool_status_t mpool_block_check_request(size_t align, unsigned flags)
{
    if (MPOOL_UNLIKELY(align & (align - 1)))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "alignment %zu is not a power of two; pass one, or 0 for the default",
                          align);
    if (MPOOL_UNLIKELY(flags & ~MPOOL_ALLOC_ZERO))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "unknown flags %#x; pass 0 or MPOOL_ALLOC_ZERO",
                          flags);
    return MPOOL_OK;
}

mpool_status_t mpool_backend_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags,
                                   void **block)
{
    return checked(pool, pool->fallback.module
                             ? serve_with_fallback(pool, NULL, size, align, flags, block)
                             : alloc_in(pool, &pool->primary, size, align, flags, block));
}

mpool_status_t mpool_backend_free(mpool_t *pool, const mpool_backend_t *backend, void *block)
{
    mpool_status_t status = checked(pool, backend->ops.free(backend->module, block));
    if (status == MPOOL_OK && !backend->ops.stats)
        pool->frees++;
    return status;
}

mpool_status_t mpool_backend_realloc(mpool_t *pool, const mpool_backend_t *backend, void *block,
                                     size_t size, void **resized)
{
    return checked(pool, pool->fallback.module && backend == &pool->primary
                             ? serve_with_fallback(pool, block, size, 0, 0, resized)
                             : backend->ops.realloc(backend->module, block, size, resized));
}

void *mpool_block_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags)
{
    if (mpool_block_check_request(align, flags) != MPOOL_OK || size == 0 ||
        mpool_pool_resolve(&pool, false) != MPOOL_OK)
        return NULL;
    const mpool_backend_t *primary = &pool->primary;
    align = align ? align : primary->ops.default_align;
    void *block = NULL;
    mpool_status_t status;
    if (!primary->ops.alloc)
        status = fail_unsupported(pool, "alloc");
    else if (pool->audit)
        status = mpool_audit_alloc(pool, size, align, flags, &block);
    else
        status = mpool_backend_alloc(pool, size, align, flags, &block);
    return status == MPOOL_OK ? block : NULL;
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

/* Where an inner pool has no block of its own, the pointer can only mean the block that it lies in.
 */
static bool is_outer_block(const mpool_t *inner, const void *block)
{
    return inner->host.block == block && inner->primary.ops.inspect && !mpool_usable_size(block);
}

/* A module that claims nothing judges the pointers that no other pool owns. */
static mpool_status_t find_backend(mpool_t **pool, const void *block, mpool_backend_t **backend)
{
    mpool_owner_t owner = {0};
    bool claimed = mpool_address_map_find(block, *pool, &owner);
    if (!claimed && (!*pool || mpool_find(block)))
        return fail_wrong_pool(block, mpool_find(block));
    bool named = *pool;
    if (claimed)
        *pool = owner.pool;
    mpool_status_t status = mpool_pool_resolve(pool, true);
    if (status == MPOOL_OK && !named && is_outer_block(*pool, block))
        return mpool_fail_lent(block);
    if (status == MPOOL_OK)
        *backend = claimed ? mpool_pool_backend(*pool, owner.module) : &(*pool)->primary;
    return status;
}

mpool_status_t mpool_block_free(mpool_t *pool, void *block)
{
    if (!block)
        return MPOOL_OK;
    mpool_backend_t *backend = NULL;
    mpool_status_t status = find_backend(&pool, block, &backend);
    if (status != MPOOL_OK)
        return status;
    if (!backend->ops.free)
        return fail_unsupported(pool, "free");
    return pool->audit ? mpool_audit_free(pool, backend, block)
                       : mpool_backend_free(pool, backend, block);
}

void *mpool_realloc(mpool_t *pool, void *ptr, size_t size)
{
    if (!ptr)
        return mpool_alloc(pool, size, 0, 0);
    if (size == 0) {
        mpool_free(pool, ptr);
        return NULL;
    }
    mpool_backend_t *backend = NULL;
    if (find_backend(&pool, ptr, &backend) != MPOOL_OK)
        return NULL;
    void *resized = NULL;
    mpool_status_t status;
    if (!backend->ops.realloc)
        status = fail_unsupported(pool, "realloc");
    else if (pool->audit)
        status = mpool_audit_realloc(pool, backend, ptr, size, &resized);
    else
        status = mpool_backend_realloc(pool, backend, ptr, size, &resized);
    return status == MPOOL_OK ? resized : NULL;
}

size_t mpool_usable_size(const void *ptr)
{
    mpool_owner_t owner;
    if (!mpool_address_map_find(ptr, NULL, &owner) || owner.pool->state > MPOOL_POOL_RETIRED)
        return 0;
    if (owner.pool->audit && owner.pool->audit->marks)
        return mpool_ledger_size(&owner.pool->audit->ledger, ptr);
    const mpool_backend_t *backend = mpool_pool_backend(owner.pool, owner.module);
    size_t size = 0;
    size_t align = 0;
    return backend->ops.inspect && backend->ops.inspect(backend->module, ptr, &size, &align) ? size
                                                                                             : 0;
}

mpool_status_t mpool_block_check_copy(const mpool_module_t *ops)
{
    if (ops->copy || (ops->capabilities & MPOOL_CAN_CPU_ACCESS))
        return MPOOL_OK;
    return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                      "the block can't grow in place, and this pool has no way to copy it");
}

mpool_status_t mpool_block_copy(const mpool_module_t *ops, mpool_module_t *module, void *to,
                                const void *from, size_t size)
{
    if (ops->copy)
        return ops->copy(module, to, from, size);
    memcpy(to, from, size);
    return MPOOL_OK;
}

mpool_status_t mpool_block_move(const mpool_module_t *from_ops, mpool_module_t *from,
                                mpool_module_t *to, void *block, size_t size, void **moved)
{
    size_t old_size = 0;
    size_t align = 0;
    if (!from_ops->inspect(from, block, &old_size, &align))
        return mpool_fail_not_a_block(block);
    void *target = NULL;
    mpool_status_t status = mpool_block_check_copy(from_ops);
    if (status != MPOOL_OK || (status = to->alloc(to, size, align, 0, &target)) != MPOOL_OK)
        return status;
    status = mpool_block_copy(from_ops, from, target, block, mpool_min(size, old_size));
    if (status == MPOOL_OK)
        status = from_ops->free(from, block);
    if (status != MPOOL_OK) {
        to->free(to, target);
        return status;
    }
    *moved = target;
    return MPOOL_OK;
}

mpool_status_t mpool_block_resize_or_move(mpool_module_t *module, void *block, size_t size,
                                          void **resized)
{
    bool in_place = false;
    mpool_status_t status = module->resize(module, block, size, &in_place);
    if (status != MPOOL_OK)
        return status;
    if (!in_place) {
        mpool_saved_error_t saved;
        mpool_error_save(&saved);
        status = mpool_block_move(module, module, module, block, size, resized);
        /* The attempt emptied the caches, one of which may have held the block's neighbour. */
        if (status == MPOOL_ERR_NO_MEMORY)
            module->resize(module, block, size, &in_place);
        if (!in_place)
            return status;
        mpool_error_restore(&saved);
    }
    *resized = block;
    return MPOOL_OK;
}

mpool_status_t mpool_release_needs_nothing(mpool_module_t *module, void *base, size_t size)
{
    (void)module, (void)base, (void)size;
    return MPOOL_OK;
}
