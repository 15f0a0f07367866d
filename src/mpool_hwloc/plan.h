/* Which nodes a pool takes its pages from, for a thread on each node that has CPUs. */
#ifndef MPOOL_HWLOC_PLAN_H
#define MPOOL_HWLOC_PLAN_H

#include "pages/pages.h"
#include "util/metadata.h"

#define MPOOL_HWLOC_TYPES "dram|hbw|dax_kmem|highest_bandwidth|lowest_latency|highest_capacity"

typedef struct {
    mpool_backing_t backing;
    uint16_t *cpu_domains; /* NULL if all threads have the same policy */
    size_t cpu_count;
    unsigned domain_count;
    mpool_policy_t policies[];
} mpool_plan_t;

mpool_status_t mpool_plan_make(const mpool_request_t *request, mpool_plan_t **plan);

static inline void mpool_plan_free(void *plan)
{
    mpool_metadata_free(((mpool_plan_t *)plan)->cpu_domains);
    mpool_metadata_free(plan);
}

#endif
