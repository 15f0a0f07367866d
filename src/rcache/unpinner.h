/* The thread behind `unpin_after`: it does a piece of work a fixed time after it is woken. */
#ifndef MPOOL_RCACHE_UNPINNER_H
#define MPOOL_RCACHE_UNPINNER_H

#include "util/wait.h"

#include <mpool/status.h>
#include <semaphore.h>

/* All zeros is one that doesn't run. */
typedef struct {
    uint64_t delay; /* nanoseconds */
    void (*work)(void *arg);
    void *arg;
    atomic_bool running, woken;
    sem_t wakeup; /* not mpool_wait(): a sleeper there makes every signal a system call */
    pthread_t thread;
} mpool_unpinner_t;

/* Reads a time such as 100ms into `delay`. */
mpool_status_t mpool_unpinner_set_delay(mpool_unpinner_t *unpinner, const char *text);
mpool_status_t mpool_unpinner_start(mpool_unpinner_t *unpinner, void (*work)(void *), void *arg);
void mpool_unpinner_stop(mpool_unpinner_t *unpinner);

/* Safe in a memory hook. */
void mpool_unpinner_wake(mpool_unpinner_t *unpinner);

#endif
