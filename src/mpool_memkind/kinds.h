/* libmemkind's static kinds, and which of them a request means. */
#ifndef MPOOL_MEMKIND_KINDS_H
#define MPOOL_MEMKIND_KINDS_H

#include "pages/pages.h"

#define MPOOL_MEMKIND_KINDS                                                                        \
    "default|regular|hugetlb|interleave|hbw|hbw_all|hbw_preferred|hbw_interleave|hbw_hugetlb|"     \
    "hbw_all_hugetlb|hbw_preferred_hugetlb|dax_kmem|dax_kmem_all|dax_kmem_preferred|"              \
    "dax_kmem_interleave|highest_capacity|highest_capacity_preferred|highest_capacity_local|"      \
    "highest_capacity_local_preferred|lowest_latency_local|lowest_latency_local_preferred|"        \
    "highest_bandwidth_local|highest_bandwidth_local_preferred|gbtlb|hbw_gbtlb|"                   \
    "hbw_preferred_gbtlb"

typedef struct {
    const char *name; /* MEMKIND_NAME, in lower case and without the prefix */
    const char *type, *policy;
    bool local; /* its nodes depend on the calling CPU */
    bool hugetlb;
} mpool_kind_t;

/* The hint, or else the parameter `mpool_memkind_default_KEY`; NULL if neither is set. */
const char *mpool_memkind_setting(const mpool_request_t *request, const char *key);

mpool_status_t mpool_memkind_choose(const mpool_request_t *request, const mpool_kind_t **kind,
                                    mpool_pages_t *pages);

#endif
