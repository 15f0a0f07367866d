/* A request as the base sees it: hints that some component knows, and who may be asked. */
#ifndef MPOOL_BASE_SELECTION_H
#define MPOOL_BASE_SELECTION_H

#include "base/registry.h"
#include "pool/request.h"

typedef struct {
    mpool_request_t request;
    const mpool_registry_t *registry;
    const mpool_entry_t *named; /* by the hint `mpool` */
    bool any_component;         /* those that the parameter `mpool` doesn't list are asked too */
    bool depends_on_caller;     /* so its spelling is no name for the pool */
    const char *fallback;       /* "yes", a type, or NULL */
    const mpool_entry_t *winner;
    char canonical[2 * MPOOL_VALUE_MAX]; /* the same for all hints that mean the same */
} mpool_selection_t;

/* Empty hints are the default pool's. The result is metadata. */
mpool_status_t mpool_selection_new(const mpool_registry_t *registry, const char *hints,
                                   const mpool_options_t *options, mpool_selection_t **selection);

/* The component's row for this hint, if it has one that takes the value; otherwise NULL. */
const mpool_option_t *mpool_entry_understands(const mpool_entry_t *entry, const mpool_hint_t *hint);

/* Reads the hints as this component declares them; declines those that it doesn't. */
mpool_status_t mpool_request_bind(mpool_request_t *request, const mpool_entry_t *entry);

/* The base's hints, then each component's, for mpool_hints_check(). `registry` is one. */
const mpool_option_t *mpool_hint_tables(const void *registry, size_t index);

#endif
