#include "heap/placed.h"

#include "heap/alloc.h"
#include "heap/gaps.h"
#include "heap/runs.h"
#include "util/error.h"

#include <sched.h>

typedef struct {
    mpool_hash_link_t link;
    mpool_segment_t range;
    bool lent;
} placed_t;

static placed_t *placed_at(const mpool_heap_t *heap, const void *base)
{
    MPOOL_ASSERT_HELD(MPOOL_LOCK_HEAP);
    return (placed_t *)mpool_hash_find(&heap->placed, (uintptr_t)base, NULL);
}

/* Counts `size` against the limit and returns 0, or returns by how much it doesn't fit. */
static uint64_t commit(mpool_heap_t *heap, size_t size)
{
    mpool_mutex_lock(&heap->lock);
    uint64_t lacking = size - mpool_min(size, heap->limit - heap->committed);
    heap->committed += lacking ? 0 : size;
    mpool_mutex_unlock(&heap->lock);
    return lacking;
}

static void uncommit(mpool_heap_t *heap, size_t size)
{
    mpool_mutex_lock(&heap->lock);
    heap->committed -= size;
    heap->refused_size = SIZE_MAX;
    mpool_mutex_unlock(&heap->lock);
}

static mpool_status_t move_within_limit(mpool_heap_t *heap, mpool_segment_t *range, unsigned flags)
{
    if (commit(heap, range->size))
        return mpool_heap_fail_at_limit(heap, range->size, range->align);
    mpool_callout_t callout;
    mpool_callout_begin(&callout, NULL, 0);
    mpool_error_clear();
    mpool_status_t status =
        mpool_error_adopt(heap->source.place(heap->source.arg, range, flags), "the source");
    mpool_callout_end(&callout);
    if (status != MPOOL_OK || (flags & MPOOL_PLACE_POLICY_ONLY))
        uncommit(heap, range->size);
    return status;
}

/* What the heap holds unused makes way, first its idle segments and then pages between blocks. */
static mpool_status_t move(mpool_heap_t *heap, mpool_segment_t *range, unsigned flags)
{
    mpool_saved_error_t saved = mpool_error_save();
    mpool_status_t status = move_within_limit(heap, range, flags);
    if (status == MPOOL_ERR_NO_MEMORY && range->size <= heap->limit) {
        heap->module.trim(&heap->module);
        status = move_within_limit(heap, range, flags);
    }
    if (status == MPOOL_ERR_NO_MEMORY && range->size <= heap->limit &&
        mpool_gaps_release(heap,
                           (mpool_gaps_plan_t){range->size, MPOOL_ALL_PAGES, .for_good = true}))
        status = move_within_limit(heap, range, flags);
    return mpool_error_conclude(saved, status);
}

static void undo_move(mpool_heap_t *heap, const mpool_segment_t *range)
{
    if (heap->source.unplace)
        heap->source.unplace(heap->source.arg, range);
    uncommit(heap, range->size);
}

static bool enter(mpool_heap_t *heap, placed_t *placed)
{
    size_t size = placed->range.size;
    mpool_mutex_lock(&heap->lock);
    bool added = mpool_hash_add(&heap->placed, &placed->link, (uintptr_t)placed->range.base);
    if (added) {
        heap->placed_bytes += size;
        heap->reserved += size;
        heap->used += size;
        heap->out_bytes += size;
        heap->out_blocks++;
        heap->allocations++;
        heap->misplaced += placed->range.fallback;
        heap->peak_reserved = mpool_max(heap->peak_reserved, heap->reserved);
        heap->peak_misplaced = mpool_max(heap->peak_misplaced, heap->misplaced);
        mpool_heap_note_peak(heap);
    }
    mpool_mutex_unlock(&heap->lock);
    return added;
}

static void leave(mpool_heap_t *heap, const placed_t *placed)
{
    size_t size = placed->range.size;
    mpool_hash_remove(&heap->placed, &placed->link);
    heap->placed_bytes -= size;
    heap->reserved -= size;
    heap->used -= size;
    heap->misplaced -= placed->range.fallback;
    mpool_heap_count_in(heap, 1, size);
}

/* The claim comes last, since an observer that hears of it may pin the pages. */
static mpool_status_t move_and_claim(mpool_heap_t *heap, placed_t *placed)
{
    mpool_segment_t *range = &placed->range;
    mpool_owner_t claim = {heap->pool, &heap->module, range->base, range->size, .placed = true};
    mpool_status_t status = mpool_address_map_check_vacant(range->base, range->size);
    if (status != MPOOL_OK || (status = move(heap, range, 0)) != MPOOL_OK)
        return status;
    status = mpool_pool_claim(&claim);
    if (status == MPOOL_OK && !enter(heap, placed)) {
        mpool_unclaim(heap->pool, range->base);
        status = MPOOL_FAIL_METADATA();
    }
    if (status != MPOOL_OK)
        undo_move(heap, range);
    return status;
}

mpool_status_t mpool_heap_place(mpool_module_t *module, void *base, size_t size, unsigned flags)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    if (!heap->source.place)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "pages that exist can't become this %s pool's memory, as they can't "
                          "become a file, reserved huge pages or a device's; allocate from it",
                          heap->component);
    size_t cpu = (size_t)sched_getcpu();
    mpool_segment_t range = {.struct_size = sizeof range,
                             .size = size,
                             .align = MPOOL_PAGE,
                             .domain =
                                 cpu < heap->source.cpu_count ? heap->source.cpu_domains[cpu] : 0,
                             .base = base};
    if (flags & MPOOL_PLACE_POLICY_ONLY)
        return move(heap, &range, flags);
    placed_t *placed = mpool_metadata_alloc(sizeof *placed);
    if (!placed)
        return MPOOL_FAIL_METADATA();
    placed->range = range;
    mpool_status_t status = move_and_claim(heap, placed);
    if (status != MPOOL_OK)
        mpool_metadata_free(placed);
    return status;
}

mpool_status_t mpool_heap_unplace(mpool_module_t *module, void *base, size_t size)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    mpool_mutex_lock(&heap->lock);
    placed_t *placed = placed_at(heap, base);
    bool found = placed && placed->range.size == size;
    bool lent = found && placed->lent;
    if (found && !lent)
        leave(heap, placed);
    mpool_mutex_unlock(&heap->lock);
    if (!found)
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,
                          "the %zu bytes at %p are not placed in this pool; pass the range that "
                          "mpool_place got",
                          size, base);
    if (lent)
        return MPOOL_FAIL(MPOOL_ERR_BUSY,
                          "another pool lies in the range at %p; destroy that first", base);
    mpool_unclaim(heap->pool, base);
    undo_move(heap, &placed->range);
    mpool_vacancy_change(&heap->vacancy);
    mpool_metadata_free(placed);
    return MPOOL_OK;
}

bool mpool_placed_lend(mpool_heap_t *heap, void *base, size_t size, bool lent, void **block)
{
    mpool_owner_t claim;
    placed_t *placed =
        mpool_address_map_find(base, heap->pool, &claim) ? placed_at(heap, claim.base) : NULL;
    if (!placed || size > (size_t)(claim.base + claim.size - (char *)base))
        return false;
    placed->lent = lent;
    *block = claim.base;
    return true;
}

static void forget(mpool_hash_link_t *link, void *pool)
{
    mpool_unclaim(pool, ((placed_t *)link)->range.base);
    mpool_metadata_free(link);
}

void mpool_placed_forget_all(mpool_heap_t *heap)
{
    mpool_hash_each(&heap->placed, forget, heap->pool);
    mpool_hash_clear(&heap->placed);
}
