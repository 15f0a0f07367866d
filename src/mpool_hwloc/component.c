/* Pages on chosen NUMA nodes: by number, by what the memory is good at, or beside a device. */
#include "mpool_hwloc/plan.h"
#include "pages/fair_share.h"
#include "pages/place.h"
#include "util/error.h"

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    const mpool_plan_t *plan = arg;
    const mpool_policy_t *policy = &plan->policies[segment->domain];
    mpool_status_t status = mpool_pages_map(segment, plan->backing.pages);
    return status == MPOOL_OK ? mpool_pages_place(segment, plan->backing, policy) : status;
}

static mpool_status_t place(void *arg, mpool_segment_t *range, unsigned flags)
{
    const mpool_plan_t *plan = arg;
    return mpool_pages_move(range, plan->backing.pages, &plan->policies[range->domain], flags);
}

static mpool_status_t check_plan(const mpool_plan_t *plan)
{
    mpool_policy_t probed;
    int error = mpool_numa_policy_at((void *)plan, &probed);
    if (error)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "the kernel or the container allows no NUMA "
                          "policy (%s)",
                          mpool_errno_text(error));
    mpool_set_t nodes = {{0}};
    for (unsigned domain = 0; domain < plan->domain_count; domain++) {
        MPOOL_SET_EACH (node, &plan->policies[domain].nodes)
            mpool_set_add(&nodes, node);
    }
    return mpool_pages_check(plan->backing.pages,
                             plan->policies[0].mode == MPOL_PREFERRED ? NULL : &nodes);
}

static mpool_status_t query(const mpool_request_t *request)
{
    mpool_plan_t *plan = NULL;
    mpool_status_t status = mpool_plan_make(request, &plan);
    if (status != MPOOL_OK)
        return status;
    status = check_plan(plan);
    if (status == MPOOL_OK)
        status = mpool_pages_check_hints(request, plan->backing.pages);
    mpool_plan_free(plan);
    return status;
}

static mpool_status_t open_source(const mpool_request_t *request, mpool_source_t *source)
{
    mpool_plan_t *plan = NULL;
    mpool_status_t status = mpool_plan_make(request, &plan);
    if (status != MPOOL_OK)
        return status;
    for (unsigned domain = 0; domain < plan->domain_count; domain++)
        plan->backing.scarce |= mpool_policy_is_scarce(&plan->policies[domain]);
    *source = mpool_pages_source(plan->backing);
    source->arg = plan;
    source->map = map;
    source->place = mpool_pages_are_reserved(plan->backing.pages) ? NULL : place;
    source->close = mpool_plan_free;
    source->cpu_domains = plan->cpu_domains;
    source->cpu_count = plan->cpu_count;
    mpool_fair_share_set(request, plan->backing.pages, &plan->policies[mpool_source_domain(source)],
                         source);
    return MPOOL_OK;
}

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"), .choices = MPOOL_HWLOC_TYPES},
    {MPOOL_OPTION("policy", MPOOL_TYPE_CHOICE, MPOOL_POLICY_HELP), .choices = MPOOL_POLICY_CHOICES},
    MPOOL_PAGE_SIZE_HINT,
    MPOOL_NODE_HINTS,
    MPOOL_SHAREABLE_HINT,
    MPOOL_SHARE_HINT,
    MPOOL_HEAP_HINTS,
    {0},
};

const mpool_component_t mpool_hwloc_component = {
    MPOOL_COMPONENT("hwloc", "Pages on chosen NUMA nodes", 30), .hints = hints, .query = query,
    .open_source = open_source, .traits = mpool_pages_traits};
