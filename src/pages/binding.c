/*
 * Touching a bound page on a full node calls the OOM killer, even from MADV_POPULATE_WRITE. So
 * small pages are populated under a policy that may spill, then bound with MPOL_MF_STRICT, which
 * fails if any did. Reserved huge pages can't be killed for: populating them fails with EFAULT.
 */
#include "pages/binding.h"

#include "util/error.h"
#include "util/os.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Newer than some C libraries: Linux 5.15. */
#define PREFERRED_MANY 5

/* The most that one process spills to other nodes before it notices. */
#define STEP (16 * MPOOL_MIB)

bool mpool_policy_may_spill(const mpool_policy_t *policy)
{
    return policy->mode == MPOL_PREFERRED || policy->mode == PREFERRED_MANY;
}

mpool_policy_t mpool_policy_lenient(const mpool_policy_t *policy)
{
    return (mpool_policy_t){policy->mode == MPOL_BIND ? MPOL_PREFERRED : policy->mode,
                            policy->nodes};
}

mpool_set_t mpool_policy_usable_nodes(const mpool_policy_t *policy)
{
    return policy->mode == MPOL_DEFAULT || mpool_policy_may_spill(policy)
               ? mpool_numa_allowed_nodes()
               : policy->nodes;
}

int mpool_bind(void *base, size_t size, const mpool_policy_t *policy, unsigned flags)
{
    mpool_policy_t applied = *policy;
    if (mpool_policy_may_spill(policy) && mpool_set_count(&policy->nodes) > 1)
        applied.mode = PREFERRED_MANY;
    int error = mpool_numa_bind(base, size, &applied, flags);
    return error == EINVAL && applied.mode != policy->mode
               ? mpool_numa_bind(base, size, policy, flags)
               : error;
}

void mpool_advise_page_size(const mpool_segment_t *range, mpool_pages_t pages)
{
    if (pages == MPOOL_PAGES_4K || pages == MPOOL_PAGES_THP)
        madvise(range->base, range->size,
                pages == MPOOL_PAGES_THP ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

/* Older kernels are asked to add 0 to a word of each page, atomically, and to wake nobody. */
bool mpool_populate(char *base, size_t size)
{
    if (TEMP_FAILURE_RETRY(madvise(base, size, MPOOL_MADV_POPULATE_WRITE)) == 0)
        return true;
    if (errno != EINVAL)
        return false;
    static uint32_t nobody_waits;
    for (size_t done = 0, page = mpool_os_page_size(); done < size; done += page) {
        if (syscall(SYS_futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0, base + done,
                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff)) < 0)
            return false;
    }
    return true;
}

int mpool_populate_on_nodes(const mpool_segment_t *range, const mpool_policy_t *policy,
                            size_t present)
{
    mpool_set_t usable = mpool_policy_usable_nodes(policy);
    mpool_policy_t lenient = mpool_policy_lenient(policy);
    bool strict = !mpool_policy_may_spill(policy);
    int error = mpool_bind(range->base, range->size, &lenient, 0);
    for (size_t done = 0, size = 0; done < range->size && !error; done += size) {
        char *step = (char *)range->base + done;
        size = mpool_min(STEP - (uintptr_t)step % STEP, range->size - done);
        if (mpool_numa_available(&usable) + present < range->size - done)
            return ENOMEM;
        if (!mpool_populate(step, size))
            return EFAULT;
        /* Moving what spilled makes the node drop its page cache, and never kills. */
        if (strict)
            error = mpool_bind(step, size, policy, MPOL_MF_STRICT | MPOL_MF_MOVE);
        /* Some kernels report success for pages that they could not move. */
        if (strict && !error)
            error = mpool_bind(step, size, policy, MPOL_MF_STRICT);
    }
    return error;
}

typedef struct {
    const mpool_set_t *nodes;
    size_t step;
    mpool_census_t census;
} tally_t;

static void count_page(int node, void *arg)
{
    tally_t *tally = arg;
    if (node >= 0)
        *(mpool_set_has(tally->nodes, (unsigned)node) ? &tally->census.inside
                                                      : &tally->census.outside) += tally->step;
}

mpool_census_t mpool_census(const mpool_segment_t *range, const mpool_set_t *nodes, size_t step)
{
    tally_t tally = {.nodes = nodes, .step = step};
    mpool_numa_each_page(range->base, range->size, step, count_page, &tally);
    return tally.census;
}

mpool_status_t mpool_fail_bind(const mpool_policy_t *policy, int error)
{
    return MPOOL_FAIL(MPOOL_ERR_SYSTEM,
                      "can't bind memory to %s: %s; the job's cpuset or container may forbid it",
                      mpool_format_nodes(&policy->nodes).text, mpool_errno_text(error));
}

mpool_status_t mpool_fail_nodes_full(const mpool_policy_t *policy, size_t size)
{
    mpool_set_t nodes = mpool_policy_usable_nodes(policy);
    return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                      "%s can't give %s more; use less, or add fallback=yes to go on in DRAM",
                      mpool_format_nodes(&nodes).text, mpool_format_size(size).text);
}
