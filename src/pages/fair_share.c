/* With a local policy, who shares a node depends on where the launcher bound each rank. */
#include "pages/fair_share.h"

#include "pages/local_ranks.h"
#include "pages/machine.h"

/* A rank's weight is the part of its CPUs that are in this thread's domain. */
#define WHOLE 1024U

typedef struct {
    const mpool_source_t *source;
    unsigned domain;
    uint64_t weight;
} sharers_t;

static void take_off_the_rest(const mpool_local_rank_t *rank, void *arg)
{
    sharers_t *sharers = arg;
    unsigned here = 0;
    for (size_t cpu = 0; cpu < sharers->source->cpu_count; cpu++)
        here += CPU_ISSET_S(cpu, sizeof rank->cpus, rank->cpus) &&
                sharers->source->cpu_domains[cpu] == sharers->domain;
    sharers->weight -= WHOLE - WHOLE * here / (unsigned)CPU_COUNT_S(sizeof rank->cpus, rank->cpus);
}

/* A rank that isn't found in time is taken to share this domain. */
static uint64_t weight_of_sharers(const mpool_source_t *source, mpool_local_ranks_t local)
{
    sharers_t sharers = {source, mpool_source_domain(source), WHOLE * (uint64_t)local.count};
    mpool_local_ranks_each(local, NULL, take_off_the_rest, &sharers);
    return mpool_max(sharers.weight, 1);
}

static uint64_t capacity_of(const mpool_set_t *nodes, mpool_pages_t pages)
{
    return mpool_pages_are_reserved(pages)
               ? mpool_pages_count(pages, nodes, "nr_hugepages") * mpool_pages_size(pages)
               : mpool_numa_capacity(nodes);
}

/* All the nodes of the same type as these. */
static mpool_set_t their_like(const mpool_set_t *nodes)
{
    mpool_set_t allowed = mpool_numa_allowed_nodes();
    mpool_set_t types[] = {mpool_machine_hbw_nodes(), mpool_machine_kmem_nodes(),
                           mpool_numa_cpu_nodes()};
    for (size_t i = 0; i < MPOOL_COUNT_OF(types); i++) {
        if (mpool_set_includes(&types[i], nodes))
            return mpool_set_and(types[i], &allowed);
    }
    return allowed;
}

void mpool_fair_share_set(const mpool_request_t *request, mpool_pages_t pages,
                          const mpool_policy_t *policy, mpool_source_t *source)
{
    if (!mpool_request_hint(request, "share"))
        return;
    mpool_local_ranks_t local = mpool_launcher_local_ranks();
    mpool_set_t nodes = policy->mode == MPOL_DEFAULT ? mpool_numa_allowed_nodes() : policy->nodes;
    mpool_set_t alike = their_like(&nodes);
    mpool_set_t domains = mpool_numa_cpu_nodes();
    source->rank_capacity = capacity_of(&nodes, pages) / (uint64_t)local.count;
    if (!source->cpu_domains || mpool_set_includes(&nodes, &alike))
        return;
    source->rank_capacity = capacity_of(&nodes, pages) * WHOLE / weight_of_sharers(source, local);
    /* With fewer such nodes than domains, other domains' ranks use this one's too. */
    if (mpool_set_count(&alike) < mpool_set_count(&domains))
        source->rank_capacity =
            mpool_min(source->rank_capacity, capacity_of(&alike, pages) / (uint64_t)local.count);
}
