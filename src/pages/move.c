/* Placing pages that someone else mapped, and that may have contents. */
#include "pages/binding.h"
#include "pages/place.h"
#include "util/log.h"
#include "util/os.h"

#include <errno.h>
#include <mpool/placement.h>
#include <sys/mman.h>

/* Newer than some C libraries: Linux 6.1. */
#define COLLAPSE 25

/* Plain DRAM is taken only when it is touched, so it is refused only what it could never hold. */
static mpool_status_t check_room(const mpool_policy_t *policy, size_t size)
{
    mpool_set_t nodes = mpool_policy_usable_nodes(policy);
    if (mpool_policy_is_scarce(policy))
        return size > mpool_numa_available(&nodes) ? mpool_fail_nodes_full(policy, size) : MPOOL_OK;
    return mpool_pages_check_host_holds(size);
}

static mpool_status_t fail_move(const mpool_segment_t *range, const mpool_policy_t *policy,
                                int error)
{
    mpool_set_t nodes = mpool_policy_usable_nodes(policy);
    size_t lacking = range->size - mpool_census(range, &nodes, mpool_os_page_size()).inside;
    if (error == ENOMEM || (error == EIO && lacking > mpool_numa_available(&nodes)))
        return mpool_fail_nodes_full(policy, range->size);
    if (error == EFAULT)
        return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                          "the %s at %p can't be written: they are read-only, or their file system "
                          "is full",
                          mpool_format_size(range->size).text, range->base);
    if (error != EIO && error != EINVAL)
        return mpool_fail_bind(policy, error);
    return MPOOL_FAIL(MPOOL_ERR_BUSY,
                      "the %s at %p can't move to %s: some pages are pinned, are reserved huge "
                      "pages, or are in use by another process; place them before that",
                      mpool_format_size(range->size).text, range->base,
                      mpool_format_nodes(&nodes).text);
}

/* The policy is left lenient, so that copy-on-write after a fork can't be killed for. */
static int move_to_scarce_nodes(mpool_segment_t *range, const mpool_policy_t *policy)
{
    size_t page = mpool_os_page_size();
    mpool_policy_t lenient = mpool_policy_lenient(policy);
    int error =
        mpool_populate_on_nodes(range, policy, mpool_census(range, &policy->nodes, page).inside);
    bool may_spill = mpool_policy_may_spill(policy);
    if (!error)
        error = mpool_bind(range->base, range->size, &lenient, may_spill ? MPOL_MF_MOVE : 0);
    if (!error && may_spill)
        range->fallback = mpool_census(range, &policy->nodes, page).outside;
    return error;
}

static mpool_status_t move(mpool_segment_t *range, const mpool_policy_t *policy)
{
    mpool_policy_t before;
    mpool_numa_policy_at(range->base, &before);
    bool scarce = mpool_policy_is_scarce(policy);
    int error =
        scarce ? move_to_scarce_nodes(range, policy)
               : mpool_bind(range->base, range->size, policy,
                            MPOL_MF_MOVE | (mpool_policy_may_spill(policy) ? 0 : MPOL_MF_STRICT));
    if (!error)
        return MPOOL_OK;
    mpool_status_t status = fail_move(range, policy, error);
    /* What did move would take scarce memory without being counted. */
    if (scarce)
        mpool_bind(range->base, range->size,
                   &(mpool_policy_t){MPOL_PREFERRED, mpool_numa_dram_nodes()}, MPOL_MF_MOVE);
    mpool_numa_bind(range->base, range->size, &before, 0);
    return status;
}

static void note_page_size(const mpool_location_t *location, void *page_size)
{
    *(uint64_t *)page_size = location->page_size;
}

/* Shared memory has a switch of its own for huge pages, often off, which collapsing overrides. */
static void make_huge(const mpool_segment_t *range, bool is_populated)
{
    static atomic_bool warned;
    size_t huge = mpool_pages_size(MPOOL_PAGES_THP);
    mpool_mappings_t mappings;
    if (range->size < 4 * huge || !mpool_os_find_mappings(range->base, range->size, &mappings) ||
        (!is_populated && (mappings.private || !mpool_populate(range->base, range->size))))
        return;
    madvise(range->base, range->size, COLLAPSE);
    uint64_t page_size = huge;
    mpool_locate((char *)range->base + range->size / 2, 1, note_page_size, &page_size);
    if (page_size < huge && !atomic_exchange(&warned, true))
        mpool_log(MPOOL_LOG_WARNING,
                  "the kernel gave no huge pages to the %s that were placed at %p; for shared "
                  "memory, see /sys/kernel/mm/transparent_hugepage/shmem_enabled",
                  mpool_format_size(range->size).text, range->base);
}

mpool_status_t mpool_pages_move(mpool_segment_t *range, mpool_pages_t pages,
                                const mpool_policy_t *policy, unsigned flags)
{
    bool has_policy = policy->mode != MPOL_DEFAULT;
    if (flags & MPOOL_PLACE_POLICY_ONLY) {
        mpool_policy_t lenient = mpool_policy_lenient(policy);
        int error = has_policy ? mpool_bind(range->base, range->size, &lenient, 0) : 0;
        return error ? mpool_fail_bind(policy, error) : check_room(policy, range->size);
    }
    if (msync(range->base, range->size, MS_ASYNC) != 0)
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "not all of the %zu bytes at %p are mapped",
                          range->size, range->base);
    mpool_advise_page_size(range, pages);
    mpool_status_t status = has_policy ? move(range, policy) : MPOOL_OK;
    if (status == MPOOL_OK && pages == MPOOL_PAGES_THP)
        make_huge(range, mpool_policy_is_scarce(policy));
    return status;
}
