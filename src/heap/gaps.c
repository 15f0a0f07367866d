#include "heap/gaps.h"

#include "heap/headroom.h"
#include "heap/retention.h"
#include "heap/runs.h"
#include "heap/segment.h"

/* A hole is never used again, so a small one is made only for want of memory. */
#define LEAST_STALE_HOLE (256 * MPOOL_KIB)

typedef struct {
    mpool_heap_segment_t *segment;
    mpool_extent_id_t extent;
    char *base;
    size_t size;
} gap_t;

typedef struct {
    mpool_gaps_plan_t plan;
    bool punches;
    gap_t *gaps;
    size_t count, capacity;
    uint64_t bytes;
} harvest_t;

static mpool_run_t gap_in(const mpool_arena_t *arena, mpool_extent_id_t id,
                          const harvest_t *harvest)
{
    const mpool_heap_t *heap = arena->heap;
    const mpool_wear_t *wear = &arena->wear[id];
    mpool_run_t gap =
        mpool_run_within(mpool_run_of(&arena->extents.nodes[id]), harvest->plan.within);
    gap = mpool_run_narrow(heap, gap);
    if (!harvest->punches)
        gap = mpool_run_within(gap, mpool_run_widen(heap, wear->dirty));
    if (!harvest->plan.only_stale)
        return gap;
    mpool_run_t recent = mpool_run_widen(heap, wear->recent);
    if (mpool_run_pages(recent) && heap->decay.period - wear->period <= 1) {
        mpool_run_t below = mpool_run_within(gap, (mpool_run_t){0, recent.start});
        mpool_run_t above = mpool_run_within(gap, (mpool_run_t){recent.end, UINT64_MAX});
        gap = mpool_run_pages(below) > mpool_run_pages(above) ? below : above;
    }
    return harvest->punches && mpool_run_pages(gap) << MPOOL_PAGE_SHIFT < LEAST_STALE_HOLE
               ? MPOOL_NO_PAGES
               : gap;
}

static bool make_room(harvest_t *harvest)
{
    if (harvest->count < harvest->capacity)
        return true;
    size_t capacity = 2 * harvest->capacity + 16;
    gap_t *gaps =
        mpool_metadata_grow(harvest->gaps, harvest->count * sizeof *gaps, capacity * sizeof *gaps);
    if (gaps) {
        harvest->gaps = gaps;
        harvest->capacity = capacity;
    }
    return gaps != NULL;
}

/*
 * What is left of a granule beside a gap can't go, and would make the gap seem dirty later. The
 * block next to it marks the granule again when it is freed, but unused headroom would not.
 */
static void forget_scrap(mpool_arena_t *arena, mpool_extent_id_t id)
{
    const mpool_extent_t *extent = &arena->extents.nodes[id];
    if (!mpool_extent_is_used(extent) && !mpool_headroom_is_in(arena, extent->before) &&
        !mpool_run_pages(mpool_run_narrow(arena->heap, mpool_run_of(extent)))) {
        arena->heap->dirty -= mpool_run_pages(arena->wear[id].dirty) << MPOOL_PAGE_SHIFT;
        arena->wear[id].dirty = MPOOL_NO_PAGES;
    }
}

/* Narrows a gap to whole pieces of its segment, the last of which may be short. */
static mpool_run_t whole_pieces(mpool_run_t gap, const mpool_segment_t *mapping)
{
    uint64_t first = (uintptr_t)mapping->base >> MPOOL_PAGE_SHIFT;
    uint64_t piece = mapping->piece >> MPOOL_PAGE_SHIFT;
    if (!piece)
        return gap;
    gap.start = first + (gap.start - first + piece - 1) / piece * piece;
    if (gap.end - first < mapping->size >> MPOOL_PAGE_SHIFT)
        gap.end -= (gap.end - first) % piece;
    return gap;
}

/* Takes a gap out of the free pages, so that no block is carved from it while the source has it. */
static void seize(mpool_arena_t *arena, mpool_extent_id_t id, harvest_t *harvest)
{
    mpool_run_t run = gap_in(arena, id, harvest);
    if (!mpool_run_pages(run))
        return;
    gap_t gap = {mpool_segment_of_extent(arena, (char *)(run.start << MPOOL_PAGE_SHIFT)),
                 .extent = id};
    run = whole_pieces(run, &gap.segment->mapping);
    gap.base = (char *)(run.start << MPOOL_PAGE_SHIFT);
    gap.size = mpool_run_pages(run) << MPOOL_PAGE_SHIFT;
    if (!gap.size || (!gap.segment->used && (harvest->plan.only_stale || harvest->punches)) ||
        !make_room(harvest) || !mpool_runs_prepare(arena))
        return;
    mpool_runs_take(arena, id, run);
    if (!harvest->punches) {
        forget_scrap(arena, arena->extents.nodes[id].before);
        forget_scrap(arena, arena->extents.nodes[id].after);
    }
    mpool_segment_use(gap.segment, gap.size);
    arena->heap->in_transit++;
    harvest->gaps[harvest->count++] = gap;
    harvest->bytes += gap.size;
}

static void seize_all(mpool_heap_t *heap, harvest_t *harvest)
{
    mpool_mutex_lock(&heap->lock);
    for (mpool_arena_t *arena = heap->arenas; arena < heap->arenas + heap->arena_count; arena++) {
        for (unsigned bin = arena->extents.bin_count; bin-- > 1;) {
            for (mpool_extent_id_t id = arena->extents.bins[bin], next = 0;
                 id && harvest->bytes < harvest->plan.bytes; id = next) {
                next = arena->extents.nodes[id].next;
                seize(arena, id, harvest);
            }
        }
    }
    mpool_mutex_unlock(&heap->lock);
}

/* The gap still counts as a use of its segment, which so stays until the lock is taken again. */
static void give_back(mpool_heap_t *heap, const gap_t *gap, bool punches)
{
    mpool_heap_segment_t *segment = gap->segment;
    bool punched = punches && mpool_pool_tell_punch(heap->pool, gap->base, gap->size);
    if (punched) {
        heap->source.punch(heap->source.arg, &segment->mapping, gap->base, gap->size);
    } else if (!punches) {
        mpool_pool_tell_discard(gap->base, gap->size);
        heap->source.discard(heap->source.arg, gap->base, gap->size);
    }
    mpool_mutex_lock(&heap->lock);
    if (punched) {
        segment->punched += gap->size;
        heap->reserved -= gap->size;
        size_t misplaced =
            mpool_min(segment->mapping.fallback, segment->mapping.size - segment->punched);
        heap->misplaced -= segment->mapping.fallback - misplaced;
        segment->mapping.fallback = misplaced;
    } else {
        heap->fresh_is_zero &= punches || (heap->source.flags & MPOOL_SOURCE_DISCARD_ZEROES);
        mpool_runs_give(segment->arena, gap->extent, punches ? MPOOL_ALL_PAGES : MPOOL_NO_PAGES,
                        MPOOL_NO_PAGES);
        heap->segment_changes++;
    }
    mpool_segment_unuse(segment, gap->size);
    mpool_mutex_unlock(&heap->lock);
    if (punched)
        mpool_segment_uncommit(heap, gap->size, true);
    else
        mpool_count_down(&heap->in_transit);
}

bool mpool_gaps_release(mpool_heap_t *heap, mpool_gaps_plan_t plan)
{
    harvest_t harvest = {.plan = plan, .punches = plan.for_good || !mpool_heap_is_lazy(heap)};
    /* Whoever has a callback on host memory may have pinned whole segments. */
    bool spares_callbacks =
        !plan.for_good && (!harvest.punches || (heap->source.capabilities & MPOOL_CAN_CPU_ACCESS));
    if (harvest.punches && !heap->source.punch)
        return false;
    /* Either this sees a new callback, or mpool_on_release() sees the count and waits. */
    if (!harvest.punches)
        heap->pool->discards++;
    if (!mpool_pool_begin_partial_release(heap->pool, spares_callbacks)) {
        if (!harvest.punches)
            mpool_count_down(&heap->pool->discards);
        return false;
    }
    seize_all(heap, &harvest);
    mpool_callout_t release;
    mpool_callout_t transit;
    mpool_callout_begin(&release, &heap->pool->partial_releases, 1);
    mpool_callout_begin(&transit, &heap->in_transit, (unsigned)harvest.count);
    for (size_t i = 0; i < harvest.count; i++, transit.carried--)
        give_back(heap, &harvest.gaps[i], harvest.punches);
    mpool_callout_end(&transit);
    mpool_callout_end(&release);
    if (!harvest.punches)
        mpool_count_down(&heap->pool->discards);
    mpool_pool_end_partial_release(heap->pool);
    mpool_metadata_free(harvest.gaps);
    mpool_mutex_lock(&heap->lock);
    mpool_heap_unlock(heap, false);
    return harvest.count > 0;
}
