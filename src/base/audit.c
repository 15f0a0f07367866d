/* Which pools have an audit, and what it hears of their segments. */
#include "base/audit.h"

#include "audit/debugger.h"
#include "base/params.h"
#include "util/error.h"

#include <stdlib.h>

/* A pool with a limit gives a debugger this share of it, unless it is small or fixed. */
#define MARGIN_SHARE 64
#define SMALL_POOL (16 * MPOOL_MIB)

/* Only modules with `resize` promise to keep nothing of their own in the memory. */
static bool can_mark(const mpool_t *pool)
{
    return (pool->primary.ops.capabilities & MPOOL_CAN_CPU_ACCESS) && !pool->on_device &&
           pool->primary.ops.resize && (!pool->fallback.module || pool->fallback.ops.resize) &&
           pool->shape.unit && mpool_param("mpool_base_debugger").number &&
           mpool_debugger_is_present();
}

static uint64_t margin_of(const mpool_shape_t *shape)
{
    if (shape->fixed || (shape->limit && shape->limit < SMALL_POOL))
        return 0;
    return shape->limit ? shape->limit / MARGIN_SHARE : UINT64_MAX;
}

static mpool_status_t adopt(mpool_t *pool, const mpool_audit_t *plan)
{
    mpool_owner_t *owners = NULL;
    size_t count = 0;
    mpool_audit_t *audit = malloc(sizeof *audit);
    mpool_status_t status = audit ? mpool_ledgers_prepare() : MPOOL_FAIL_METADATA();
    if (status != MPOOL_OK ||
        (status = mpool_address_map_list(pool, &owners, &count)) != MPOOL_OK) {
        free(audit);
        return status;
    }
    *audit = *plan;
    audit->trace = mpool_trace_pool(pool->component, pool->hints, &pool->shape);
    pool->audit = audit;
    audit->nest = audit->marks && pool->shape.fixed ? audit : NULL;
    mpool_debugger_add_nest(audit->nest);
    for (size_t i = 0; i < count; i++)
        mpool_audit_claim(&owners[i]);
    free(owners);
    return MPOOL_OK;
}

mpool_status_t mpool_audit_start(mpool_t *pool)
{
    mpool_audit_t plan = {.frames = (int)mpool_param("mpool_base_leak_frames").number,
                          .marks = can_mark(pool),
                          .margin = margin_of(&pool->shape)};
    plan.lists = plan.marks || plan.frames || mpool_param("mpool_base_leak_report").number;
    const char *path = mpool_param("mpool_base_trace").value;
    if (!pool->primary.ops.alloc || (!plan.lists && !*path))
        return MPOOL_OK;
    /* Not before, so that mpool_info and other programs without pools leave a trace alone. */
    mpool_status_t status = *path ? mpool_trace_open(path) : MPOOL_OK;
    return status == MPOOL_OK ? adopt(pool, &plan) : status;
}

void mpool_audit_prepare_end(mpool_t *pool)
{
    mpool_audit_t *audit = pool->audit;
    if (!audit || !audit->marks)
        return;
    for (mpool_ledger_entry_t *entry; (entry = mpool_ledger_take_any(&audit->ledger)); free(entry))
        mpool_debugger_free(audit->nest, entry->block, entry->size);
    mpool_debugger_remove_nest(audit->nest);
}

void mpool_audit_end(mpool_t *pool)
{
    if (!pool->audit)
        return;
    mpool_trace_pool_end(pool->audit->trace);
    mpool_ledger_destroy(&pool->audit->ledger);
    free(pool->audit);
    pool->audit = NULL;
}

void mpool_audit_claim(const mpool_owner_t *owner)
{
    const mpool_audit_t *audit = owner->pool->audit;
    mpool_trace_map(audit->trace, owner->base, owner->size);
    if (audit->marks)
        mpool_debugger_add_segment(owner->base, owner->size);
}

void mpool_audit_unclaim(const mpool_owner_t *owner)
{
    const mpool_audit_t *audit = owner->pool->audit;
    mpool_trace_unmap(audit->trace, owner->base);
    if (audit->marks)
        mpool_debugger_remove_segment(owner->base, owner->size);
}
