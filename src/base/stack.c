#include "base/stack.h"

#include "base/fallback.h"
#include "base/select.h"
#include "layer/adapter.h"
#include "layer/audit/audit.h"
#include "layer/tiers.h"
#include "util/error.h"
#include "util/log.h"

typedef struct {
    mpool_module_t *theirs;   /* as the component made it */
    mpool_module_t *module;   /* with every slot */
    mpool_module_t *bypassed; /* the heap whose cache hits need not pass through `module` */
} tier_t;

static mpool_status_t create_tier(mpool_t *pool, mpool_selection_t *selection, tier_t *tier)
{
    selection->request.pool = pool;
    mpool_status_t status = mpool_winner_create(selection, &tier->theirs);
    if (status != MPOOL_OK)
        return status;
    if (tier->theirs && tier->theirs == selection->request.heap)
        tier->module = tier->bypassed = tier->theirs;
    else
        status = mpool_adapter_wrap(tier->theirs, &tier->module, &tier->bypassed);
    if (status != MPOOL_OK || mpool_is_power_of_two(tier->module->default_align))
        return status;
    size_t align = tier->module->default_align;
    tier->module->finalize(tier->module);
    return MPOOL_FAIL(MPOOL_ERR_INVALID, "the module's default_align %zu is no power of two",
                      align);
}

static mpool_status_t add_second_tier(mpool_t *pool, const mpool_selection_t *first,
                                      mpool_selection_t *second, tier_t *tier)
{
    bool on_host = pool->traits & MPOOL_TRAIT_HOST_MEMORY;
    if (first->winner && on_host && !(pool->module->capabilities & MPOOL_CAN_CPU_ACCESS))
        return mpool_fallback_refuse(first);
    mpool_status_t status = create_tier(pool, second, tier);
    if (status != MPOOL_OK)
        return status;
    mpool_tiers_plan_t plan = {.pool = pool,
                               .first = first->winner ? pool->module : NULL,
                               .vacancy = first->request.vacancy,
                               .second = tier->module,
                               .second_claimants = {tier->theirs, second->request.heap},
                               .second_name = mpool_fallback_name(first),
                               .on_host = on_host};
    status = mpool_tiers_wrap(&plan, &pool->module);
    if (status == MPOOL_OK)
        mpool_heap_age_together(first->request.heap, second->request.heap);
    else
        tier->module->finalize(tier->module);
    return status;
}

static mpool_status_t build(mpool_t *pool, mpool_selection_t *first, mpool_selection_t *second)
{
    const mpool_selection_t *serving = second && !first->winner ? second : first;
    if (serving != first)
        mpool_log(MPOOL_LOG_WARNING, "falling back to %s: %s", mpool_fallback_name(first),
                  mpool_last_error());
    pool->component = serving->winner->component.name;
    pool->traits &= mpool_traits_of(serving->registry, serving->winner, &serving->request);
    tier_t tiers[2] = {0};
    mpool_status_t status = serving == first ? create_tier(pool, first, &tiers[0]) : MPOOL_OK;
    if (status == MPOOL_OK && tiers[0].module)
        pool->module = tiers[0].module;
    if (status == MPOOL_OK && second)
        status = add_second_tier(pool, first, second, &tiers[1]);
    const mpool_module_t *unaudited = pool->module;
    if (status != MPOOL_OK ||
        (status = mpool_audit_wrap(pool, &serving->request.shape)) != MPOOL_OK)
        return status;
    pool->is_layered = pool->module != first->request.heap;
    pool->capabilities = pool->module->capabilities;
    pool->default_align = pool->module->default_align;
    for (size_t i = 0; i < MPOOL_COUNT_OF(tiers) && pool->module == unaudited; i++) {
        if (tiers[i].bypassed)
            mpool_heap_open_fast_path(tiers[i].bypassed, i == 0 || serving != first);
    }
    return MPOOL_OK;
}

mpool_status_t mpool_stack_build(mpool_t *pool, mpool_selection_t *first)
{
    mpool_selection_t *second = NULL;
    mpool_status_t status = mpool_select_tiers(first, &second);
    if (status == MPOOL_OK)
        status = build(pool, first, second);
    mpool_metadata_free(second);
    return status;
}
