/* Puts a fresh segment's pages where a policy says, or finds out safely that they don't fit. */
#ifndef MPOOL_PAGES_PLACE_H
#define MPOOL_PAGES_PLACE_H

#include "pages/pages.h"

/* False for plain DRAM: no policy, or one that may use all of it. That stays lazy. */
bool mpool_policy_is_scarce(const mpool_policy_t *policy);

/* Applies the page size and the policy, and populates if `scarce`. Unmaps on failure. */
mpool_status_t mpool_pages_place(mpool_segment_t *segment, mpool_pages_t pages,
                                 const mpool_policy_t *policy, bool scarce);

#endif
