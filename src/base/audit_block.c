/*
 * Calls on the blocks of an audited pool. A block leaves the records before its module frees it,
 * since another thread may have it a moment later.
 */
#include "audit/debugger.h"
#include "base/audit.h"
#include "base/block.h"
#include "util/error.h"

#include <stdlib.h>
#include <string.h>

#define LEAST_RED_ZONE 16U
#define MOST_RED_ZONE 2048U
#define MOST_HELD (64 * MPOOL_MIB)

typedef struct {
    void *address;
    size_t size, usable, align;
    const mpool_backend_t *backend;
} block_t;

static const mpool_backend_t *backend_of(mpool_t *pool, const void *address)
{
    mpool_owner_t owner;
    return pool->fallback.module && mpool_address_map_find(address, pool, &owner)
               ? mpool_pool_backend(pool, owner.module)
               : &pool->primary;
}

/* Fills in `usable`, and `align` too if it is 0. */
MPOOL_INLINE bool measure(block_t *block)
{
    const mpool_backend_t *backend = block->backend;
    size_t align = backend->ops.default_align;
    block->usable = block->size;
    bool found = !backend->ops.inspect ||
                 backend->ops.inspect(backend->module, block->address, &block->usable, &align);
    block->align = block->align ? block->align : align;
    return found;
}

static bool release_held(mpool_t *pool, uint64_t most_bytes)
{
    bool any = false;
    for (mpool_ledger_entry_t *entry;
         (entry = mpool_ledger_release(&pool->audit->ledger, most_bytes)); any = true) {
        mpool_backend_free(pool, backend_of(pool, entry->block), entry->block);
        free(entry);
    }
    return any;
}

bool mpool_audit_drain(mpool_t *pool)
{
    return pool->audit && pool->audit->marks && release_held(pool, 0);
}

static size_t with_red_zone(const mpool_audit_t *audit, size_t size, size_t align)
{
    size_t zone = mpool_min(mpool_max(size / 8, LEAST_RED_ZONE), MOST_RED_ZONE);
    bool affordable = audit->marks && size < SIZE_MAX / 2 &&
                      audit->ledger.slack + mpool_max(zone, align) <= audit->margin;
    return affordable ? size + zone : size;
}

/* Red zones and held blocks never cause the failure of the request at hand. */
static MPOOL_NOINLINE mpool_status_t obtain_marked(mpool_t *pool, block_t *block)
{
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    size_t padded = with_red_zone(pool->audit, block->size, block->align);
    mpool_status_t status = mpool_backend_alloc(pool, padded, block->align, 0, &block->address);
    if (status == MPOOL_ERR_NO_MEMORY && (mpool_audit_drain(pool) || padded != block->size))
        status = mpool_backend_alloc(pool, block->size, block->align, 0, &block->address);
    if (status == MPOOL_OK)
        mpool_error_restore(&saved);
    return status;
}

static void fence_tail(const block_t *block)
{
    mpool_debugger_fence((char *)block->address + block->size, block->usable - block->size);
}

/* A module's `copy` and `zero` may round up to whole words. */
static void open_tail(const block_t *block)
{
    mpool_debugger_open((char *)block->address + block->size, block->usable - block->size, true);
}

MPOOL_INLINE bool enter(mpool_t *pool, block_t *block, unsigned flags)
{
    mpool_audit_t *audit = pool->audit;
    block->backend = backend_of(pool, block->address);
    measure(block);
    if (audit->lists && !mpool_ledger_add(&audit->ledger, block->address, block->size,
                                          block->usable, audit->frames))
        return false;
    mpool_trace_alloc(audit->trace, block->address, block->size, block->usable, block->align,
                      flags);
    if (audit->marks) {
        mpool_debugger_alloc(audit->nest, block->address, block->size);
        fence_tail(block);
        /* Peers write to a fixed pool, such as a symmetric heap, where no debugger sees it. */
        if (pool->shape.fixed || (flags & MPOOL_ALLOC_ZERO))
            mpool_debugger_open(block->address, block->size, true);
    }
    return true;
}

MPOOL_INLINE mpool_ledger_entry_t *leave(mpool_audit_t *audit, void *address)
{
    mpool_trace_free(audit->trace, address);
    mpool_ledger_entry_t *entry = audit->lists ? mpool_ledger_take(&audit->ledger, address) : NULL;
    if (entry && audit->marks)
        mpool_debugger_free(audit->nest, address, entry->size);
    return entry;
}

bool mpool_audit_note_arrival(mpool_t *pool, void *block, size_t size, size_t align, unsigned flags)
{
    return enter(pool, &(block_t){.address = block, .size = size, .align = align}, flags);
}

/* Queued work may still use the block, so it stays open. */
void mpool_audit_note_departure(mpool_t *pool, void *block)
{
    mpool_ledger_entry_t *entry = leave(pool->audit, block);
    if (entry && pool->audit->marks)
        mpool_debugger_open(block, entry->size, true);
    free(entry);
}

static mpool_status_t zero_marked(const block_t *block)
{
    const mpool_backend_t *backend = block->backend;
    if (!backend->ops.zero) {
        memset(block->address, 0, block->size);
        return MPOOL_OK;
    }
    open_tail(block);
    mpool_status_t status = backend->ops.zero(backend->module, block->address, block->size);
    fence_tail(block);
    return status;
}

MPOOL_INLINE mpool_status_t obtain(mpool_t *pool, block_t *block, unsigned flags)
{
    bool marks = pool->audit->marks;
    mpool_status_t status =
        marks ? obtain_marked(pool, block)
              : mpool_backend_alloc(pool, block->size, block->align, flags, &block->address);
    if (status != MPOOL_OK)
        return status;
    if (!enter(pool, block, flags)) {
        mpool_backend_free(pool, block->backend, block->address);
        return MPOOL_FAIL_METADATA();
    }
    if (marks && (flags & MPOOL_ALLOC_ZERO) && (status = zero_marked(block)) != MPOOL_OK)
        mpool_audit_free(pool, block->backend, block->address);
    return status;
}

mpool_status_t mpool_audit_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags,
                                 void **block)
{
    block_t made = {.size = size, .align = align};
    mpool_status_t status = obtain(pool, &made, flags);
    if (status == MPOOL_OK)
        *block = made.address;
    else if (status == MPOOL_ERR_NO_MEMORY)
        mpool_trace_failure(pool->audit->trace, size, align);
    return status;
}

/* Finds a live block that is not lent; resizing it to its own size tells. */
static mpool_status_t find_own(mpool_t *pool, block_t *block)
{
    const mpool_backend_t *backend = block->backend;
    bool resized = false;
    if (!measure(block))
        return mpool_fail_not_a_block(block->address);
    block->size = pool->audit->lists ? mpool_ledger_size(&pool->audit->ledger, block->address) : 0;
    if (!block->size && pool->audit->marks)
        return mpool_fail_not_a_block(block->address);
    block->size = block->size ? block->size : block->usable;
    return backend->ops.resize
               ? backend->ops.resize(backend->module, block->address, block->usable, &resized)
               : MPOOL_OK;
}

mpool_status_t mpool_audit_check_own(mpool_t *pool, void *block, size_t *size)
{
    block_t found = {.address = block, .backend = backend_of(pool, block)};
    mpool_status_t status = find_own(pool, &found);
    *size = found.size;
    return status;
}

mpool_status_t mpool_audit_free(mpool_t *pool, const mpool_backend_t *backend, void *block)
{
    mpool_audit_t *audit = pool->audit;
    mpool_status_t status = audit->marks || pool->guests
                                ? find_own(pool, &(block_t){.address = block, .backend = backend})
                                : MPOOL_OK;
    if (status != MPOOL_OK)
        return status;
    mpool_ledger_entry_t *entry = leave(audit, block);
    if (!entry)
        return mpool_backend_free(pool, backend, block);
    uint64_t most_held = mpool_min(audit->margin, MOST_HELD);
    if (!audit->marks || entry->usable > most_held || pool->state != MPOOL_POOL_OPEN) {
        free(entry);
        return mpool_backend_free(pool, backend, block);
    }
    mpool_ledger_hold(&audit->ledger, entry);
    release_held(pool, most_held);
    return MPOOL_OK;
}

/* What a block gives up is fenced before the module has it back. Shrinking can't fail. */
static bool resize_in_place(mpool_t *pool, block_t *block, size_t size)
{
    mpool_audit_t *audit = pool->audit;
    const mpool_backend_t *backend = block->backend;
    char *address = block->address;
    size_t old_size = block->size;
    size_t wanted = with_red_zone(audit, size, block->align);
    if (size <= old_size)
        wanted = mpool_min(wanted, block->usable);
    if (size < old_size && audit->marks)
        mpool_debugger_resize(audit->nest, address, old_size, size);
    bool resized = false;
    backend->ops.resize(backend->module, address, wanted, &resized);
    if (!resized && size > old_size)
        return false;
    block->size = size;
    measure(block);
    if (audit->lists)
        mpool_ledger_resize(&audit->ledger, address, size, block->usable);
    mpool_trace_resize(audit->trace, address, size, block->usable);
    if (audit->marks && size > old_size)
        mpool_debugger_resize(audit->nest, address, old_size, size);
    if (audit->marks)
        fence_tail(block);
    return true;
}

static mpool_status_t copy(const mpool_audit_t *audit, const block_t *to, const block_t *from)
{
    if (audit->marks) {
        open_tail(to);
        open_tail(from);
    }
    /* Outside a debugger, the caller may have used all that mpool_usable_size() allowed. */
    size_t size = mpool_min(to->size, audit->marks ? from->size : from->usable);
    mpool_status_t status = mpool_block_copy(&from->backend->ops, from->backend->module,
                                             to->address, from->address, size);
    if (audit->marks) {
        fence_tail(to);
        fence_tail(from);
    }
    return status;
}

/* The module moves the block itself, so the records have a free and an allocation either way. */
static mpool_status_t realloc_unseen(mpool_t *pool, block_t *old, size_t size, void **resized)
{
    mpool_ledger_entry_t *entry = leave(pool->audit, old->address);
    bool known = entry || old->backend->ops.inspect;
    free(entry);
    mpool_status_t status = mpool_backend_realloc(pool, old->backend, old->address, size, resized);
    if (status == MPOOL_OK)
        enter(pool, &(block_t){.address = *resized, .size = size, .align = old->align}, 0);
    else if (known && old->size)
        enter(pool, old, 0);
    return status;
}

static mpool_status_t resize_or_move(mpool_t *pool, block_t *old, size_t size, void **resized)
{
    block_t moved = {.size = size, .align = old->align};
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    bool in_place = resize_in_place(pool, old, size);
    mpool_status_t status = in_place ? MPOOL_OK : mpool_block_check_copy(&old->backend->ops);
    if (!in_place && status == MPOOL_OK)
        status = obtain(pool, &moved, 0);
    /* The attempt emptied the caches, one of which may have held the block's neighbour. */
    if (in_place || (status == MPOOL_ERR_NO_MEMORY && resize_in_place(pool, old, size))) {
        mpool_error_restore(&saved);
        *resized = old->address;
        return MPOOL_OK;
    }
    if (status != MPOOL_OK)
        return status;
    status = copy(pool->audit, &moved, old);
    const block_t *spare = status == MPOOL_OK ? old : &moved;
    mpool_audit_free(pool, spare->backend, spare->address);
    if (status == MPOOL_OK)
        *resized = moved.address;
    return status;
}

mpool_status_t mpool_audit_realloc(mpool_t *pool, const mpool_backend_t *backend, void *block,
                                   size_t size, void **resized)
{
    block_t old = {.address = block, .backend = backend};
    mpool_status_t status = find_own(pool, &old);
    if (status == MPOOL_OK)
        status = backend->ops.resize && backend->ops.inspect
                     ? resize_or_move(pool, &old, size, resized)
                     : realloc_unseen(pool, &old, size, resized);
    if (status == MPOOL_ERR_NO_MEMORY)
        mpool_trace_failure(pool->audit->trace, size, old.align);
    return status;
}
