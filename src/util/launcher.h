/* What the job's launcher says of this process, in the environment. */
#ifndef MPOOL_UTIL_LAUNCHER_H
#define MPOOL_UTIL_LAUNCHER_H

#include "util/compiler.h"

/* Its rank in the job, or -1. */
long mpool_launcher_rank(void);

/* Its place among the job's ranks on this host; 0 of 1 without a launcher. */
typedef struct {
    long rank, count;
    const char *rank_variable; /* NULL without a launcher */
    const char *job_variable;  /* the same in all of the job's ranks, and seldom in others */
} mpool_local_ranks_t;

mpool_local_ranks_t mpool_launcher_local_ranks(void);

/* Whether mpool_run started this very process, and whether it started it or an ancestor. */
bool mpool_launcher_ran_this(void);
bool mpool_launcher_ran_ancestor(void);

#endif
