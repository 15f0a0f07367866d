/*
 * A pool that is traced, checked for leaks or run under a debugger has an audit. Its calls then
 * skip the heap's fast path and come through here. Other pools pay nothing.
 */
#ifndef MPOOL_BASE_AUDIT_H
#define MPOOL_BASE_AUDIT_H

#include "audit/ledger.h"
#include "base/pool.h"

typedef struct mpool_audit {
    uint64_t trace; /* the pool's number there, or 0 */
    bool lists;     /* it keeps the ledger */
    int frames;
    bool marks;       /* it tells the debugger, and the ledger says which blocks are live */
    uint64_t margin;  /* what red zones may cost, and likewise the freed blocks held back */
    const void *nest; /* see debugger.h */
    mpool_ledger_t ledger;
} mpool_audit_t;

/* Once the pool's modules exist; then before they close, and after. */
mpool_status_t mpool_audit_start(mpool_t *pool);
void mpool_audit_prepare_end(mpool_t *pool);
void mpool_audit_end(mpool_t *pool);

void mpool_audit_claim(const mpool_owner_t *owner);
void mpool_audit_unclaim(const mpool_owner_t *owner);

/* These stand in for the mpool_backend_*() calls of block.h. */
mpool_status_t mpool_audit_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags,
                                 void **block);
mpool_status_t mpool_audit_free(mpool_t *pool, const mpool_backend_t *backend, void *block);
mpool_status_t mpool_audit_realloc(mpool_t *pool, const mpool_backend_t *backend, void *block,
                                   size_t size, void **resized);

/* For blocks that reach or leave the user some other way; a departure is noted beforehand. */
bool mpool_audit_note_arrival(mpool_t *pool, void *block, size_t size, size_t align,
                              unsigned flags);
void mpool_audit_note_departure(mpool_t *pool, void *block);

/* Fails as freeing the block would. */
mpool_status_t mpool_audit_check_own(mpool_t *pool, void *block, size_t *size);

/* Frees the blocks that were held back; true if there were any. The pool needs no audit. */
bool mpool_audit_drain(mpool_t *pool);

#endif
