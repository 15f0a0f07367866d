/* Has the pages that other code maps and pins start out where they will be placed. */
#ifndef MPOOL_PAGES_STEERING_H
#define MPOOL_PAGES_STEERING_H

#include "pages/numa.h"

/* Has `set_policy` work on an inaccessible range of that size, and reads the policy off it. */
mpool_status_t
mpool_steering_learn(size_t size, mpool_status_t (*set_policy)(void *arg, void *base, size_t size),
                     void *arg, mpool_policy_t *policy);

/* Calls `map` with that as the thread's policy. */
void mpool_steering_call(const mpool_policy_t *policy, void (*map)(void *arg), void *arg);

#endif
