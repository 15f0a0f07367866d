#include "mpool_hwloc/plan.h"

#include "mpool_hwloc/topology.h"
#include "pages/machine.h"
#include "util/error.h"

#include <limits.h>
#include <string.h>

/* Both in the order of their hint's choices. */
typedef enum {
    DRAM,
    HBW,
    DAX_KMEM,
    HIGHEST_BANDWIDTH,
    LOWEST_LATENCY,
    HIGHEST_CAPACITY,
    ANY_TYPE
} type_t;

typedef enum {
    BIND_LOCAL,
    BIND_ALL,
    PREFERRED_LOCAL,
    INTERLEAVE_LOCAL,
    INTERLEAVE_ALL
} policy_t;

typedef struct {
    type_t type;
    policy_t policy;
    mpool_set_t candidates;
} criteria_t;

/* Twin nodes differ a little, by what the firmware and the kernel set aside. */
#define TIE_PERCENT 3

static bool is_ranked(type_t type)
{
    return type >= HIGHEST_BANDWIDTH && type <= HIGHEST_CAPACITY;
}

static mpool_set_t nodes_of_type(type_t type)
{
    if (type == DRAM)
        return mpool_numa_cpu_nodes();
    if (type == DAX_KMEM)
        return mpool_machine_kmem_nodes();
    if (type != HBW)
        return mpool_numa_memory_nodes();
    mpool_set_t nodes = mpool_machine_hbw_nodes();
    mpool_set_t known = mpool_topology_hbm_nodes();
    MPOOL_SET_EACH (node, &known)
        mpool_set_add(&nodes, node);
    return nodes;
}

static mpool_status_t check_listed(const mpool_request_t *request, const mpool_set_t *listed,
                                   const mpool_set_t *of_type)
{
    mpool_set_t present = mpool_numa_memory_nodes();
    mpool_set_t allowed = mpool_numa_allowed_nodes();
    MPOOL_SET_EACH (node, listed) {
        if (!mpool_set_has(&present, node))
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "there is no memory on node %u; it is on %s",
                              node, mpool_format_nodes(&present).text);
        if (!mpool_set_has(&allowed, node))
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                              "the job's cpuset forbids node %u; it allows %s", node,
                              mpool_format_nodes(&allowed).text);
        if (!mpool_set_has(of_type, node))
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "node %u is not of type=%s; see mpool_info",
                              node, mpool_request_hint(request, "type"));
    }
    return MPOOL_OK;
}

static mpool_status_t find_candidates(const mpool_request_t *request, criteria_t *criteria)
{
    mpool_set_t present = mpool_numa_memory_nodes();
    mpool_set_t of_type = mpool_set_and(nodes_of_type(criteria->type), &present);
    if (mpool_set_count(&of_type) == 0 && criteria->type != DRAM)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s",
                          criteria->type == HBW ? "no node has high-bandwidth memory; to name one "
                                                  "yourself, use node= in place of type="
                                                : "no node is DAX memory used as RAM; see `daxctl "
                                                  "reconfigure-device`");
    const char *listed = mpool_request_hint(request, "node");
    if (listed && mpool_parse_set(listed, &criteria->candidates))
        return check_listed(request, &criteria->candidates, &of_type);
    criteria->candidates = mpool_set_and(mpool_numa_allowed_nodes(), &of_type);
    if (mpool_set_count(&criteria->candidates) == 0)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "that memory is on %s, which the job's cpuset forbids",
                          mpool_format_nodes(&of_type).text);
    return MPOOL_OK;
}

/* The candidates that are local to `home`; if none is, the nearest ones. */
static mpool_set_t nearest_to(const mpool_set_t *home, const mpool_set_t *candidates)
{
    mpool_set_t nearest = mpool_set_and(mpool_topology_local_nodes(home), candidates);
    if (mpool_set_count(&nearest))
        return nearest;
    unsigned shortest = UINT_MAX;
    MPOOL_SET_EACH (node, candidates) {
        unsigned distance = mpool_machine_distance(mpool_set_next(home, 0), node);
        if (distance < shortest)
            nearest = (mpool_set_t){{0}};
        if (distance <= shortest)
            mpool_set_add(&nearest, node);
        shortest = (unsigned)mpool_min(shortest, distance);
    }
    return nearest;
}

static mpool_status_t keep_best(type_t type, mpool_set_t *nodes)
{
    mpool_attribute_t attribute = (mpool_attribute_t)(type - HIGHEST_BANDWIDTH);
    uint64_t best = 0;
    MPOOL_SET_EACH (node, nodes) {
        uint64_t figure = mpool_topology_figure(node, attribute);
        if (figure && (!best || (type == LOWEST_LATENCY ? figure < best : figure > best)))
            best = figure;
    }
    if (!best)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "the firmware reports no bandwidth or latency "
                                                 "(ACPI HMAT); choose with node=");
    mpool_set_t kept = {{0}};
    MPOOL_SET_EACH (node, nodes) {
        uint64_t figure = mpool_topology_figure(node, attribute);
        if ((mpool_max(figure, best) - mpool_min(figure, best)) * 100 <= best * TIE_PERCENT)
            mpool_set_add(&kept, node);
    }
    *nodes = kept;
    return MPOOL_OK;
}

static mpool_status_t policy_for(const criteria_t *criteria, const mpool_set_t *home,
                                 mpool_policy_t *policy)
{
    static const int modes[] = {MPOL_BIND, MPOL_BIND, MPOL_PREFERRED, MPOL_INTERLEAVE,
                                MPOL_INTERLEAVE};
    policy->mode = modes[criteria->policy];
    policy->nodes = home ? nearest_to(home, &criteria->candidates) : criteria->candidates;
    return is_ranked(criteria->type) ? keep_best(criteria->type, &policy->nodes) : MPOOL_OK;
}

static mpool_status_t plan_by_thread(const criteria_t *criteria, mpool_plan_t *plan)
{
    mpool_set_t cpu_nodes = mpool_numa_cpu_nodes();
    unsigned domain = 0;
    bool differ = false;
    MPOOL_SET_EACH (node, &cpu_nodes) {
        mpool_set_t home = {{0}};
        mpool_set_add(&home, node);
        mpool_status_t status = policy_for(criteria, &home, &plan->policies[domain]);
        if (status != MPOOL_OK)
            return status;
        differ |= memcmp(&plan->policies[0].nodes, &plan->policies[domain].nodes, sizeof home) != 0;
        if (++domain == plan->domain_count)
            break;
    }
    plan->domain_count = differ ? domain : 1;
    return differ ? mpool_numa_cpu_domains(&plan->cpu_domains, &plan->cpu_count) : MPOOL_OK;
}

static mpool_status_t fill_plan(const mpool_request_t *request, criteria_t *criteria,
                                mpool_plan_t *plan)
{
    const char *device = mpool_request_hint(request, "near");
    bool local = criteria->policy != BIND_ALL && criteria->policy != INTERLEAVE_ALL;
    if (local && !device)
        return plan_by_thread(criteria, plan);
    mpool_set_t home;
    mpool_status_t status = device ? mpool_topology_device_nodes(device, &home) : MPOOL_OK;
    plan->domain_count = 1;
    return status == MPOOL_OK ? policy_for(criteria, device ? &home : NULL, plan->policies)
                              : status;
}

static criteria_t criteria_of(const mpool_request_t *request)
{
    bool listed = mpool_request_hint(request, "node");
    type_t type = (type_t)mpool_request_number(request, "type", listed ? ANY_TYPE : DRAM);
    policy_t usual =
        type == DRAM && !mpool_request_hint(request, "near") ? PREFERRED_LOCAL : BIND_LOCAL;
    return (criteria_t){
        .type = type,
        .policy = (policy_t)mpool_request_number(request, "policy", listed ? BIND_ALL : usual)};
}

mpool_status_t mpool_plan_make(const mpool_request_t *request, mpool_plan_t **plan)
{
    criteria_t criteria = criteria_of(request);
    mpool_status_t status = mpool_topology_load();
    if (status == MPOOL_OK)
        status = find_candidates(request, &criteria);
    if (status != MPOOL_OK)
        return status;
    mpool_set_t cpu_nodes = mpool_numa_cpu_nodes();
    unsigned most_domains = mpool_set_count(&cpu_nodes);
    mpool_plan_t *made =
        mpool_metadata_alloc(sizeof *made + most_domains * sizeof made->policies[0]);
    if (!made)
        return MPOOL_FAIL_METADATA();
    made->backing = mpool_backing_of(request, mpool_pages_of(request));
    made->domain_count = most_domains;
    status = fill_plan(request, &criteria, made);
    if (status == MPOOL_OK)
        *plan = made;
    else
        mpool_plan_free(made);
    return status;
}
