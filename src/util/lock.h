/*
 * Every lock of the library. No component, callback, driver, dlopen or malloc runs under one.
 * fork() takes them all, in order, so a child finds none held.
 */
#ifndef MPOOL_UTIL_LOCK_H
#define MPOOL_UTIL_LOCK_H

#include "util/assert.h"
#include "util/list.h"

#include <pthread.h>

/* The lock order: a thread that holds one of these may take only those after it. */
typedef enum {
    MPOOL_LOCK_LIST, /* of the mutexes that objects own */
    MPOOL_LOCK_RUNTIME,
    MPOOL_LOCK_POOLS,
    MPOOL_LOCK_TURNS,
    MPOOL_LOCK_LIBRARIES,
    MPOOL_LOCK_MONITORS,
    MPOOL_LOCK_REACH,
    MPOOL_LOCK_RCACHE,
    MPOOL_LOCK_COMPONENT,
    MPOOL_LOCK_THREADS,
    MPOOL_LOCK_HEAP,
    MPOOL_LOCK_ADDRESS_MAP,
    MPOOL_LOCK_LEDGERS,
    MPOOL_LOCK_TRACE,
    MPOOL_LOCK_METADATA,
    MPOOL_LOCK_COUNT
} mpool_rank_t;

typedef struct mpool_mutex mpool_mutex_t;

/* Repairs what a mutex guards in a forked child, which has one thread and holds no lock. */
typedef void (*mpool_after_fork_fn)(mpool_mutex_t *mutex);

struct mpool_mutex {
    pthread_mutex_t mutex;
    mpool_rank_t rank;
    _Atomic(mpool_after_fork_fn) after_fork;
    mpool_list_t link;
};

/* Each rank has one process-wide mutex, and any number that objects own. */
extern MPOOL_HIDDEN mpool_mutex_t mpool_global_mutexes[MPOOL_LOCK_COUNT];

/* A bit for each rank that this thread holds. Only a debug build keeps it. */
extern MPOOL_HIDDEN MPOOL_THREAD_LOCAL unsigned mpool_held_ranks;

#define MPOOL_ASSERT_HELD(rank) MPOOL_ASSERT(mpool_held_ranks >> (rank)&1)
#define MPOOL_ASSERT_UNLOCKED() MPOOL_ASSERT(mpool_held_ranks == 0)

/* Call both with no lock held. `after_fork` may be NULL. */
void mpool_mutex_init(mpool_mutex_t *mutex, mpool_rank_t rank, mpool_after_fork_fn after_fork);
void mpool_mutex_destroy(mpool_mutex_t *mutex);

/* False if the fork handlers can't be installed. Loading the library makes the first attempt. */
bool mpool_locks_install(void);

MPOOL_INLINE void mpool_mutex_lock(mpool_mutex_t *mutex)
{
#ifdef MPOOL_DEBUG
    MPOOL_ASSERT(mpool_held_ranks >> mutex->rank == 0);
    mpool_held_ranks |= 1U << mutex->rank;
#endif
    pthread_mutex_lock(&mutex->mutex);
}

MPOOL_INLINE void mpool_mutex_unlock(mpool_mutex_t *mutex)
{
#ifdef MPOOL_DEBUG
    MPOOL_ASSERT_HELD(mutex->rank);
    mpool_held_ranks &= ~(1U << mutex->rank);
#endif
    pthread_mutex_unlock(&mutex->mutex);
}

MPOOL_INLINE void mpool_lock(mpool_rank_t rank)
{
    mpool_mutex_lock(&mpool_global_mutexes[rank]);
}

MPOOL_INLINE void mpool_unlock(mpool_rank_t rank)
{
    mpool_mutex_unlock(&mpool_global_mutexes[rank]);
}

/* The `after_fork` of a process-wide mutex. They run in the lock order. */
static inline void mpool_after_fork(mpool_rank_t rank, mpool_after_fork_fn after_fork)
{
    mpool_global_mutexes[rank].after_fork = after_fork;
}

#endif
