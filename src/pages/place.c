/*
 * Touching a bound page on a full node calls the OOM killer, even from MADV_POPULATE_WRITE. So
 * small pages are populated under a policy that may spill, then bound with MPOL_MF_STRICT, which
 * fails if any did. Reserved huge pages can't be killed for: populating them fails with EFAULT.
 */
#include "pages/place.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Newer than some C libraries: Linux 5.14 and 5.15. */
#define POPULATE_WRITE 23
#define PREFERRED_MANY 5

/* The most that one process spills to other nodes before it notices. */
#define STEP (16 * MPOOL_MIB)

static bool may_spill(const mpool_policy_t *policy)
{
    return policy->mode == MPOL_PREFERRED || policy->mode == PREFERRED_MANY;
}

bool mpool_policy_is_scarce(const mpool_policy_t *policy)
{
    if (policy->mode == MPOL_DEFAULT)
        return false;
    mpool_set_t dram = mpool_numa_dram_nodes();
    return may_spill(policy)
               ? !mpool_set_includes(&dram, &policy->nodes)
               : !mpool_set_count(&dram) || !mpool_set_includes(&policy->nodes, &dram);
}

static int bind_range(void *base, size_t size, const mpool_policy_t *policy, unsigned flags)
{
    mpool_policy_t applied = *policy;
    if (may_spill(policy) && mpool_set_count(&policy->nodes) > 1)
        applied.mode = PREFERRED_MANY;
    int error = mpool_numa_bind(base, size, &applied, flags);
    applied.mode = policy->mode;
    return error == EINVAL && may_spill(policy) ? mpool_numa_bind(base, size, &applied, flags)
                                                : error;
}

/* On older kernels, a read() into the pages faults them in, and also fails without a signal. */
static bool populate(char *base, size_t size)
{
    if (TEMP_FAILURE_RETRY(madvise(base, size, POPULATE_WRITE)) == 0)
        return true;
    int zeros = errno == EINVAL ? open("/dev/zero", O_RDONLY | O_CLOEXEC) : -1;
    if (zeros < 0)
        return false;
    size_t done = 0;
    for (ssize_t got; done < size && (got = read(zeros, base + done, size - done)) > 0;)
        done += (size_t)got;
    close(zeros);
    return done == size;
}

static mpool_status_t fail_bind(const mpool_policy_t *policy, int error)
{
    return MPOOL_FAIL(MPOOL_ERR_SYSTEM,
                      "can't bind memory to %s: %s; the job's cpuset or container may forbid it",
                      mpool_format_nodes(&policy->nodes).text, strerror(error));
}

static mpool_status_t fail_nodes_full(const mpool_set_t *nodes, size_t size)
{
    return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                      "%s can't give %s more; use less, or add fallback=yes to go on in DRAM",
                      mpool_format_nodes(nodes).text, mpool_format_size(size).text);
}

static mpool_status_t populate_small_pages(const mpool_segment_t *segment,
                                           const mpool_policy_t *policy)
{
    mpool_set_t usable = may_spill(policy) ? mpool_numa_allowed_nodes() : policy->nodes;
    mpool_policy_t lenient = *policy;
    lenient.mode = policy->mode == MPOL_BIND ? MPOL_PREFERRED : policy->mode;
    int error = bind_range(segment->base, segment->size, &lenient, 0);
    for (size_t done = 0; done < segment->size && !error; done += STEP) {
        char *step = (char *)segment->base + done;
        size_t size = mpool_min(STEP, segment->size - done);
        if (mpool_numa_available(&usable) < segment->size - done || !populate(step, size))
            return fail_nodes_full(&usable, segment->size);
        /* Moving what spilled makes the node drop its page cache, and never kills. */
        if (!may_spill(policy))
            error = bind_range(step, size, policy, MPOL_MF_STRICT | MPOL_MF_MOVE);
        /* Some kernels report success for pages that they could not move. */
        if (!may_spill(policy) && !error)
            error = bind_range(step, size, policy, MPOL_MF_STRICT);
    }
    if (error == EIO || error == ENOMEM)
        return fail_nodes_full(&usable, segment->size);
    return error ? fail_bind(policy, error) : MPOOL_OK;
}

static mpool_status_t populate_reserved_pages(const mpool_segment_t *segment, mpool_pages_t pages,
                                              const mpool_policy_t *policy)
{
    bool strict = policy->mode != MPOL_DEFAULT && !may_spill(policy);
    if (populate(segment->base, segment->size) &&
        (!strict || bind_range(segment->base, segment->size, policy, MPOL_MF_STRICT) == 0))
        return MPOOL_OK;
    return mpool_pages_fail_reserve(MPOOL_ERR_NO_MEMORY, pages, strict ? &policy->nodes : NULL);
}

typedef struct {
    const mpool_set_t *wanted;
    size_t pages;
} spill_t;

static void count_spill(int node, void *arg)
{
    spill_t *spill = arg;
    spill->pages += node >= 0 && !mpool_set_has(spill->wanted, (unsigned)node);
}

static mpool_status_t place(mpool_segment_t *segment, mpool_pages_t pages,
                            const mpool_policy_t *policy, bool scarce)
{
    bool reserved = mpool_pages_are_reserved(pages);
    if (pages == MPOOL_PAGES_4K || pages == MPOOL_PAGES_THP)
        madvise(segment->base, segment->size,
                pages == MPOOL_PAGES_THP ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    int error =
        policy->mode == MPOL_DEFAULT ? 0 : bind_range(segment->base, segment->size, policy, 0);
    if (error)
        return fail_bind(policy, error);
    if (!scarce && !reserved)
        return MPOOL_OK;

    /* Copy-on-write after fork would need pages that the node or the reserve may not have. */
    madvise(segment->base, segment->size, MADV_DONTFORK);
    mpool_status_t status = reserved ? populate_reserved_pages(segment, pages, policy)
                                     : populate_small_pages(segment, policy);
    if (status == MPOOL_OK && may_spill(policy)) {
        size_t step = mpool_pages_size(reserved ? pages : MPOOL_PAGES_ANY);
        spill_t spill = {.wanted = &policy->nodes};
        mpool_numa_each_page(segment->base, segment->size, step, count_spill, &spill);
        segment->fallback = spill.pages * step;
    }
    return status;
}

mpool_status_t mpool_pages_place(mpool_segment_t *segment, mpool_pages_t pages,
                                 const mpool_policy_t *policy, bool scarce)
{
    mpool_status_t status = place(segment, pages, policy, scarce);
    if (status != MPOOL_OK)
        munmap(segment->base, segment->size);
    return status;
}
