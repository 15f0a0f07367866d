/* A layer is a module that wraps a module. This is the part that passes calls down. */
#ifndef MPOOL_LAYER_LAYER_H
#define MPOOL_LAYER_LAYER_H

#include "pool/pool.h"

typedef struct {
    mpool_module_t module; /* its owner replaces the slots that it has work in */
    mpool_module_t *below;
    mpool_module_t slots; /* those of `below`, in this release's struct */
} mpool_layer_t;

/* Once `below` and `slots` are set: passes every call on, to `slots.inner` where a slot is NULL. */
void mpool_layer_init(mpool_layer_t *layer);

/* The `finalize` of a layer that is the first member of a record in metadata. */
void mpool_layer_finalize(mpool_module_t *module);

/* Calls a slot of what lies below a layer. */
#define MPOOL_BELOW(layer, slot, ...)                                                              \
    ((layer)->slots.slot ? (layer)->slots.slot((layer)->below, __VA_ARGS__)                        \
                         : (layer)->slots.inner->slot((layer)->slots.inner, __VA_ARGS__))

#endif
