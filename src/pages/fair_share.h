/* The hint `share`: one rank's even part of the memory that a host's ranks have in common. */
#ifndef MPOOL_PAGES_FAIR_SHARE_H
#define MPOOL_PAGES_FAIR_SHARE_H

#include "pages/pages.h"

/* Sets the source's `rank_capacity` if the request has that hint. `policy` is this thread's. */
void mpool_fair_share_set(const mpool_request_t *request, mpool_pages_t pages,
                          const mpool_policy_t *policy, mpool_source_t *source);

#endif
