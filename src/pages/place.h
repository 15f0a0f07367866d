/* Puts pages where a policy says, or finds out safely that they don't fit. */
#ifndef MPOOL_PAGES_PLACE_H
#define MPOOL_PAGES_PLACE_H

#include "pages/pages.h"

/* False for plain DRAM: no policy, or one that may use all of it. That stays lazy. */
bool mpool_policy_is_scarce(const mpool_policy_t *policy);

/* For a fresh mapping: applies the backing and the policy. Unmaps on failure. */
mpool_status_t mpool_pages_place(mpool_segment_t *segment, mpool_backing_t backing,
                                 const mpool_policy_t *policy);

/* A source's `place`, for any pages but reserved ones. */
mpool_status_t mpool_pages_move(mpool_segment_t *range, mpool_pages_t pages,
                                const mpool_policy_t *policy, unsigned flags);

#endif
