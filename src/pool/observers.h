/*
 * The one way to hear of memory that comes and goes. Telling takes no lock and never allocates,
 * so it may run inside a memory hook. To allow that, entries are reused and never freed.
 */
#ifndef MPOOL_POOL_OBSERVERS_H
#define MPOOL_POOL_OBSERVERS_H

#include "pool/address_map.h"
#include "util/compiler.h"

typedef enum {
    /* The range is about to go away. Release callbacks hear these three and no others. */
    MPOOL_EVENT_RELEASING,  /* no segment: the runtime or a monitor reports it */
    MPOOL_EVENT_PUNCHING,   /* part of a segment */
    MPOOL_EVENT_UNCLAIMING, /* a whole segment */

    MPOOL_EVENT_UNCLAIMED,  /* the segment has left the address map, and is still mapped */
    MPOOL_EVENT_CLAIMED,    /* a new segment; an observer may fail, and so refuse it */
    MPOOL_EVENT_REFUSED,    /* in place of UNCLAIMING, for such a segment */
    MPOOL_EVENT_POOL_ENDED, /* the last event */
    MPOOL_EVENT_FORKED      /* in the child */
} mpool_event_kind_t;

typedef struct {
    mpool_event_kind_t kind;
    void *base;
    size_t size;
    const mpool_owner_t *segment; /* NULL for an event that has none */
} mpool_event_t;

/* Exactly one of the functions is set. */
typedef struct {
    mpool_status_t (*observe)(const mpool_event_t *event, void *arg);
    mpool_release_fn callback; /* the user's */
    void *arg;
    bool pins; /* it holds the pages of whole segments, so they must stay as they are */
} mpool_observer_t;

/* All zeros is an empty list. */
typedef struct {
    _Atomic(struct mpool_observer_entry *) first;
} mpool_observers_t;

/* Those who hear of every pool's releases, and mpool_release_memory(NULL, ...). */
extern mpool_observers_t mpool_process_observers;

/* Those who hear MPOOL_EVENT_POOL_ENDED of every pool, and nothing else. */
extern mpool_observers_t mpool_pool_end_observers;

mpool_status_t mpool_observers_add(mpool_observers_t *list, mpool_observer_t observer);

/* Both wait for the calls that run in other threads, so hold no lock. */
bool mpool_observers_remove(mpool_observers_t *list, mpool_observer_t observer);
void mpool_observers_clear(mpool_observers_t *list);

/* Whether an observer pins or, with `callbacks_too`, is a release callback, which may. */
bool mpool_observers_pin(const mpool_observers_t *list, bool callbacks_too);

/* Stops at the first observer that fails. */
mpool_status_t mpool_observers_tell(mpool_observers_t *list, const mpool_event_t *event);

static inline void mpool_observers_tell_range(mpool_observers_t *list, void *base, size_t size)
{
    mpool_observers_tell(list, &(mpool_event_t){MPOOL_EVENT_RELEASING, base, size, NULL});
}

/* False once release callbacks nest so deep in this thread that it must release nothing more. */
bool mpool_may_release(void);

/* Fails unless mpool_may_release(). */
mpool_status_t mpool_check_may_release(void);

/* Forgets the calls that were running in threads that the child doesn't have. */
void mpool_observers_after_fork(mpool_observers_t *list);

#endif
