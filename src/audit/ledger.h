/* The live blocks of one pool, for the leak report and for debuggers. It locks for itself. */
#ifndef MPOOL_AUDIT_LEDGER_H
#define MPOOL_AUDIT_LEDGER_H

#include "util/compiler.h"

#include <mpool/status.h>

/* A walk starts inside mpool, so it takes some more frames than are shown. */
#define MPOOL_LEDGER_MOST_FRAMES 32
#define MPOOL_LEDGER_OWN_FRAMES 8

typedef struct mpool_ledger_entry {
    void *block;
    size_t size, usable; /* as asked, and as given */
    struct mpool_ledger_entry *newer;
    int frame_count;
    void *frames[];
} mpool_ledger_entry_t;

/* All zeros is empty. */
typedef struct {
    void *tree;
    _Atomic uint64_t blocks, bytes, slack;
    /* Freed blocks that are held back from their pool, so that a late use is seen. */
    mpool_ledger_entry_t *oldest_held, *newest_held;
    uint64_t held_bytes;
} mpool_ledger_t;

/* Call before the first use of any ledger. */
mpool_status_t mpool_ledgers_prepare(void);

/* Notes the caller's stack too, if `frames` is not 0. False if there is no memory. */
bool mpool_ledger_add(mpool_ledger_t *ledger, void *block, size_t size, size_t usable, int frames);

/* The entry is the caller's, to free() or to hold; NULL if no such block is live. */
mpool_ledger_entry_t *mpool_ledger_take(mpool_ledger_t *ledger, const void *block);

/* The same for any block, in a ledger that no other thread is using. */
mpool_ledger_entry_t *mpool_ledger_take_any(mpool_ledger_t *ledger);

/* The size that was asked for; 0 if no such block is live. */
size_t mpool_ledger_size(mpool_ledger_t *ledger, const void *block);
void mpool_ledger_resize(mpool_ledger_t *ledger, const void *block, size_t size, size_t usable);

void mpool_ledger_hold(mpool_ledger_t *ledger, mpool_ledger_entry_t *entry);

/* The oldest held entry, while more than `most_bytes` are held; the caller frees it. */
mpool_ledger_entry_t *mpool_ledger_release(mpool_ledger_t *ledger, uint64_t most_bytes);

/* Gives `use` the live entries, under the lock; false if there is no memory for the list. */
bool mpool_ledger_list(mpool_ledger_t *ledger,
                       void (*use)(const mpool_ledger_entry_t **entries, size_t count, void *arg),
                       void *arg);

void mpool_ledger_destroy(mpool_ledger_t *ledger);

#endif
