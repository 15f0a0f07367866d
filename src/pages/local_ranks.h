/*
 * The job's other ranks on this host. They are found in /proc by their environment, so they need
 * not cooperate, or even use mpool.
 */
#ifndef MPOOL_PAGES_LOCAL_RANKS_H
#define MPOOL_PAGES_LOCAL_RANKS_H

#include "util/launcher.h"

#include <sched.h>

#define MPOOL_MOST_CPUS 8192

typedef struct {
    long rank;
    cpu_set_t cpus[MPOOL_MOST_CPUS / CPU_SETSIZE]; /* that it is bound to */
    bool has_same_setting;                         /* of the variable that was asked about */
} mpool_local_rank_t;

/* Visits each rank at most once, this one too, and waits up to 3 s for those that start late. */
void mpool_local_ranks_each(mpool_local_ranks_t local, const char *variable,
                            void (*visit)(const mpool_local_rank_t *rank, void *arg), void *arg);

#endif
