/*
 * Threads take turns at work that runs foreign code and is better not done twice at once. Unlike
 * a lock, a turn can't deadlock: after MPOOL_PATIENCE the next thread goes ahead anyway.
 */
#ifndef MPOOL_UTIL_TURN_H
#define MPOOL_UTIL_TURN_H

#include "util/wait.h"

typedef struct {
    uint64_t subject;
    pthread_t thread;
    mpool_list_t link;
} mpool_turn_t;

/* `subject` is an address or a hash that stands for the work. A thread never waits for itself. */
void mpool_turn_begin(mpool_turn_t *turn, uint64_t subject);
void mpool_turn_end(mpool_turn_t *turn);

#endif
