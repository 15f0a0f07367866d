/* The audit layer's state, and its calls on blocks. */
#ifndef MPOOL_LAYER_AUDIT_BLOCKS_H
#define MPOOL_LAYER_AUDIT_BLOCKS_H

#include "layer/audit/ledger.h"
#include "layer/layer.h"
#include "pool/request.h"

typedef struct {
    mpool_layer_t layer;
    mpool_t *pool;
    mpool_shape_t shape;
    uint64_t trace; /* the pool's number there, or 0 */
    int frames;
    bool marks;       /* it tells the debugger, and the ledger says which blocks are live */
    bool lists;       /* it keeps the ledger */
    uint64_t margin;  /* what red zones may cost, and likewise the freed blocks held back */
    const void *nest; /* see debugger.h */
    atomic_bool has_lent;
    mpool_ledger_t ledger;
} mpool_audit_t;

/* Replaces the layer's slots for blocks, where the module below has them. */
void mpool_audit_take_block_slots(mpool_audit_t *audit);

#endif
