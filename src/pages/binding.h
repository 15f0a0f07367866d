/* The steps of placing, for fresh segments and for pages that exist. Errors are errno values. */
#ifndef MPOOL_PAGES_BINDING_H
#define MPOOL_PAGES_BINDING_H

#include "pages/pages.h"

bool mpool_policy_may_spill(const mpool_policy_t *policy);

/* The same nodes, but a touch that finds them full goes elsewhere and is never killed. */
mpool_policy_t mpool_policy_lenient(const mpool_policy_t *policy);

/* The nodes on which its pages may end up. */
mpool_set_t mpool_policy_usable_nodes(const mpool_policy_t *policy);

int mpool_bind(void *base, size_t size, const mpool_policy_t *policy, unsigned flags);

/* Asks for transparent huge pages, or against them. */
void mpool_advise_page_size(const mpool_segment_t *range, mpool_pages_t pages);

/* Faults the pages in, and keeps their contents. False where a touch would have got a signal. */
bool mpool_populate(char *base, size_t size);

/*
 * Populates the range on the policy's nodes, where `present` bytes of it are already. ENOMEM: there
 * is no room. EIO: pages stayed elsewhere. EFAULT: they can't be written.
 */
int mpool_populate_on_nodes(const mpool_segment_t *range, const mpool_policy_t *policy,
                            size_t present);

/* The bytes of the range that are on these nodes, and on others, judged every `step` bytes. */
typedef struct {
    size_t inside, outside;
} mpool_census_t;
mpool_census_t mpool_census(const mpool_segment_t *range, const mpool_set_t *nodes, size_t step);

mpool_status_t mpool_fail_bind(const mpool_policy_t *policy, int error);
mpool_status_t mpool_fail_nodes_full(const mpool_policy_t *policy, size_t size);

#endif
