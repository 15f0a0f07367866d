/* The layer behind `fallback=`: a second module serves while the first is full, or absent. */
#ifndef MPOOL_LAYER_TIERS_H
#define MPOOL_LAYER_TIERS_H

#include "heap/heap.h"

typedef struct {
    mpool_t *pool;
    mpool_module_t *first;    /* NULL where its memory is absent */
    mpool_vacancy_t *vacancy; /* of the first's heap, or NULL */
    mpool_module_t *second;
    const mpool_module_t *second_claimants[2]; /* the modules that its claims may name */
    const char *second_name;                   /* for messages */
    bool on_host;                              /* both are */
} mpool_tiers_plan_t;

/* Failure leaves both modules to the caller. */
mpool_status_t mpool_tiers_wrap(const mpool_tiers_plan_t *plan, mpool_module_t **module);

/* The name of the second tier under this module, if it has had to serve; otherwise NULL. */
const char *mpool_tiers_fallen_to(mpool_module_t *module);

#endif
