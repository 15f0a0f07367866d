/* Chooses the component that serves a request. Under the runtime lock. */
#ifndef MPOOL_BASE_SELECT_H
#define MPOOL_BASE_SELECT_H

#include "base/request.h"

/* The request is left bound to the winner. The error gives each component's reason. */
mpool_status_t mpool_select(mpool_request_t *request, const mpool_entry_t **winner);

/* Whether plain DRAM may stand in: the hints allow it, and ask for host memory. */
bool mpool_may_fall_back(const mpool_request_t *request);

/* Selects for a fallback, with the tuning hints of `tuning`, if any. Free `*dram` in any case. */
mpool_status_t mpool_select_dram(const mpool_request_t *tuning, mpool_request_t **dram,
                                 const mpool_entry_t **winner);

#endif
