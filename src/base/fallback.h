/* What `fallback=` means for a selection: which hints go to the second tier, and if it may serve.
 */
#ifndef MPOOL_BASE_FALLBACK_H
#define MPOOL_BASE_FALLBACK_H

#include "base/selection.h"

/*
 * Selects for a pool. `*second` is NULL if there is no second tier, and otherwise metadata, even
 * after a failure. If only the second has a winner, the last error says why the first has none.
 */
mpool_status_t mpool_select_tiers(mpool_selection_t *first, mpool_selection_t **second);

/* The second tier in words. */
const char *mpool_fallback_name(const mpool_selection_t *first);

/* For a fallback that can't serve behind the first tier: `yes` only warns, and a type fails. */
mpool_status_t mpool_fallback_refuse(const mpool_selection_t *first);

#endif
