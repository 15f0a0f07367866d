/*
 * Calls into the user's code, which may come back to allocate. A thread that finds a pool full
 * waits for its memory in transit, but that may be its own, or a thread's that waits for this call.
 */
#ifndef MPOOL_UTIL_CALLOUT_H
#define MPOOL_UTIL_CALLOUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct mpool_callout {
    const atomic_uint *counter; /* of memory in transit or of running calls; or NULL */
    unsigned carried;           /* this call's share of it */
    uint64_t waited_ms;
    struct mpool_callout *outer;
} mpool_callout_t;

void mpool_callout_begin(mpool_callout_t *callout, const atomic_uint *counter, unsigned carried);
void mpool_callout_end(const mpool_callout_t *callout);

/* How much of the counter this thread's callouts carry. */
unsigned mpool_callout_share(const atomic_uint *counter);
bool mpool_others_in_transit(const atomic_uint *in_transit);

/* All the waits inside one callout share a limit; outside, there is none. */
void mpool_await_others(const atomic_uint *in_transit);

/* Before the counter's owner is freed. */
void mpool_await_all(const atomic_uint *in_transit);

#endif
