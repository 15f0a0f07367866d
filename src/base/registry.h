/* The parameters and components of one mpool_init(). */
#ifndef MPOOL_BASE_REGISTRY_H
#define MPOOL_BASE_REGISTRY_H

#include "param/params.h"

#include <mpool/component.h>

/* What the library is put together from. NULL ends each list. */
typedef struct {
    const mpool_component_t *const *components; /* the first gives plain DRAM */
    const mpool_option_t *const *param_tables;  /* of parameters named mpool_base_* */
    unsigned (*assumed_traits)(const mpool_request_t *request, const mpool_option_t *hints);
} mpool_builtins_t;

/* What the parameter `mpool` says of a component. */
typedef enum {
    MPOOL_ALLOWED,
    MPOOL_NOT_LISTED, /* still asked when a hint names it */
    MPOOL_EXCLUDED
} mpool_admission_t;

typedef struct mpool_entry {
    _Atomic(struct mpool_entry *) next;
    mpool_component_t component; /* with its own copies of the tables */
    bool takes_turns;            /* it was built when `query` and `create` ran one at a time */
    int priority;
    mpool_admission_t admission;
} mpool_entry_t;

/* It only grows, so reading needs no lock. Once it is current, add under MPOOL_LOCK_RUNTIME. */
typedef struct {
    const mpool_builtins_t *builtins;
    mpool_params_t params;
    _Atomic(mpool_entry_t *) first; /* in the order in which they are asked */
    bool is_complete;               /* so a new component's parameters are declared at once */
    mpool_admission_t unnamed;      /* of a component that the parameter `mpool` doesn't name */
} mpool_registry_t;

#define MPOOL_ENTRY_EACH(entry, registry)                                                          \
    for (const mpool_entry_t *(entry) = (registry)->first; (entry); (entry) = (entry)->next)

/* A checked copy of a component, in no registry yet. */
mpool_status_t mpool_entry_new(const mpool_component_t *component, mpool_entry_t **entry);
void mpool_entry_free(mpool_entry_t *entry);

mpool_status_t mpool_registry_add(mpool_registry_t *registry, const mpool_component_t *component);

/* Declares the parameters of all that were added, and applies those that order and admit them. */
mpool_status_t mpool_registry_complete(mpool_registry_t *registry);
void mpool_registry_free(mpool_registry_t *registry);

/* An unknown name fails with `unknown`, and a message that starts with `where`. */
mpool_status_t mpool_registry_find(const mpool_registry_t *registry, const char *name,
                                   mpool_status_t unknown, const char *where,
                                   const mpool_entry_t **entry);

/* Adds the plugins in `mpool_base_component_path`. Hold no lock. */
mpool_status_t mpool_plugins_load(mpool_registry_t *registry);

#endif
