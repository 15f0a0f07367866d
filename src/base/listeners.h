/*
 * A set of release callbacks. Notifying takes no lock and never allocates, so it may run inside
 * a memory hook. To allow that, entries are reused and never freed.
 */
#ifndef MPOOL_BASE_LISTENERS_H
#define MPOOL_BASE_LISTENERS_H

#include "util/compiler.h"

#include <mpool/mpool.h>

/* All zeros is an empty set. */
typedef struct {
    _Atomic(struct mpool_listener *) first;
} mpool_listeners_t;

/* Those who hear mpool_release_memory(NULL, ...). */
extern mpool_listeners_t mpool_process_listeners;

mpool_status_t mpool_listeners_add(mpool_listeners_t *set, mpool_release_fn fn, void *arg);

/* Both wait for the calls that run in other threads, so hold no lock that a callback may want. */
bool mpool_listeners_remove(mpool_listeners_t *set, mpool_release_fn fn, void *arg);
void mpool_listeners_clear(mpool_listeners_t *set);

bool mpool_listeners_any(mpool_listeners_t *set);
void mpool_listeners_notify(mpool_listeners_t *set, void *base, size_t size);

/* Forgets the calls that were running in threads that the child doesn't have. */
void mpool_listeners_after_fork(mpool_listeners_t *set);

#endif
