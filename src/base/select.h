/* Asks the components, and calls the one that accepts. Hold no lock. */
#ifndef MPOOL_BASE_SELECT_H
#define MPOOL_BASE_SELECT_H

#include "base/selection.h"

/* Whether the hint `mpool` and the parameter of that name let this component be asked. */
bool mpool_is_candidate(const mpool_selection_t *selection, const mpool_entry_t *entry);

/* One component's answer. `only_listing` spares one whose query would start a driver. */
mpool_status_t mpool_ask(mpool_selection_t *selection, const mpool_entry_t *entry,
                         bool only_listing);

/* Sets `winner`, and leaves the request bound to it. The error gives each component's reason. */
mpool_status_t mpool_select(mpool_selection_t *selection);

/* The component's MPOOL_TRAIT_* bits for a request that is bound to it. */
unsigned mpool_traits_of(const mpool_registry_t *registry, const mpool_entry_t *entry,
                         const mpool_request_t *request);

/* These call the winner. */
mpool_status_t mpool_winner_open_source(const mpool_selection_t *selection, mpool_source_t *source);
mpool_status_t mpool_winner_create(const mpool_selection_t *selection, mpool_module_t **module);

#endif
