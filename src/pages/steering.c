#include "pages/steering.h"

#include "pages/pages.h"
#include "util/os.h"

#include <sys/mman.h>

mpool_status_t
mpool_steering_learn(size_t size, mpool_status_t (*set_policy)(void *arg, void *base, size_t size),
                     void *arg, mpool_policy_t *policy)
{
    size = mpool_round_up(mpool_min(mpool_max(size, 1), INT64_MAX), mpool_os_page_size());
    void *stand_in =
        mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stand_in == MAP_FAILED)
        return mpool_pages_fail_map(size, MPOOL_PAGES_ANY);
    mpool_status_t status = set_policy(arg, stand_in, size);
    mpool_numa_policy_at(stand_in, policy);
    munmap(stand_in, size);
    return status;
}

/* If the policy can't be set, placing the range afterwards says so. */
void mpool_steering_call(const mpool_policy_t *policy, void (*map)(void *arg), void *arg)
{
    mpool_policy_t own;
    bool steers = policy->mode != MPOL_DEFAULT && mpool_numa_policy_at(NULL, &own) == 0 &&
                  mpool_numa_set_thread_policy(policy) == 0;
    map(arg);
    if (steers)
        mpool_numa_set_thread_policy(&own);
}
