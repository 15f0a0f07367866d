/* All that could fail is had beforehand, since pages that have moved can't be put back. */
#include "heap/remap.h"

#include "heap/central.h"
#include "heap/headroom.h"
#include "heap/page_map.h"
#include "heap/retention.h"
#include "heap/runs.h"
#include "heap/segment.h"
#include "util/log.h"
#include "util/number.h"

/* A size between `least` and `wanted` that the limit allows; or 0. */
static size_t size_allowed(const mpool_heap_segment_t *segment, size_t least, size_t wanted)
{
    const mpool_heap_t *heap = segment->arena->heap;
    size_t size = mpool_min(mpool_round_up(wanted, heap->source.granularity),
                            segment->mapping.size + mpool_heap_room(heap));
    return heap->source.remap && !segment->punched && size >= least &&
                   size > segment->mapping.size &&
                   mpool_extents_make_bins_for(&segment->arena->extents, size >> MPOOL_PAGE_SHIFT)
               ? size
               : 0;
}

/* Without the lock. The segment is claimed again either way. */
static bool call_source(mpool_heap_t *heap, mpool_heap_segment_t *segment, mpool_segment_t *mapping,
                        size_t size)
{
    if (!mpool_pool_begin_partial_release(heap->pool, false))
        return false;
    mpool_callout_t release;
    mpool_callout_t transit;
    mpool_callout_begin(&release, &heap->pool->partial_releases, 1);
    mpool_callout_begin(&transit, &heap->in_transit, 1);
    void *move = mpool_pool_begin_move(heap->pool, mapping->base);
    bool moved = move && heap->source.remap(heap->source.arg, mapping, size);
    if (move)
        mpool_pool_end_move(move, &(mpool_owner_t){heap->pool, &heap->module, mapping->base,
                                                   mapping->size, .record = segment});
    if (moved)
        mpool_log(MPOOL_LOG_SEGMENTS, "%s pool remaps %p to %s at %p", heap->component,
                  segment->mapping.base, mpool_format_size(size).text, mapping->base);
    mpool_callout_end(&transit);
    mpool_callout_end(&release);
    mpool_pool_end_partial_release(heap->pool);
    return moved;
}

/*
 * The caller has taken every extent of the segment, and the last one gets the new pages. Returns
 * by how many pages they all moved, modulo 2^64, in `*shift`.
 */
static bool remap(mpool_heap_segment_t *segment, size_t size, uint64_t *shift)
{
    mpool_arena_t *arena = segment->arena;
    mpool_heap_t *heap = arena->heap;
    mpool_segment_t mapping = segment->mapping;
    size_t extra = size - mapping.size;
    MPOOL_ASSERT(segment->used == mapping.size);
    /* Out of the list, so that a child that is forked meanwhile never unmaps the old addresses. */
    mpool_list_remove(&segment->link);
    arena->recent = NULL;
    heap->committed += extra;
    heap->maps++;
    heap->in_transit++;
    mpool_mutex_unlock(&heap->lock);
    bool moved = call_source(heap, segment, &mapping, size);
    mpool_mutex_lock(&heap->lock);
    mpool_list_append(&heap->busy, &segment->link);
    mpool_count_down(&heap->in_transit);
    heap->segment_changes++;
    *shift = ((uintptr_t)mapping.base >> MPOOL_PAGE_SHIFT) -
             ((uintptr_t)segment->mapping.base >> MPOOL_PAGE_SHIFT);
    if (!moved) {
        heap->committed -= extra;
        return false;
    }
    mpool_extent_t *nodes = arena->extents.nodes;
    for (mpool_extent_id_t id = nodes[segment->fence].after; id != segment->fence;
         id = nodes[id].after)
        nodes[id].start += *shift;
    nodes[nodes[segment->fence].before].count += extra >> MPOOL_PAGE_SHIFT;
    nodes[segment->fence].start += *shift + (extra >> MPOOL_PAGE_SHIFT);
    segment->mapping = mapping;
    mpool_segment_use(segment, extra);
    heap->reserved += extra;
    heap->peak_reserved = mpool_max(heap->peak_reserved, heap->reserved);
    mpool_retention_note_growth(heap, extra);
    return true;
}

static mpool_run_t take_whole(mpool_heap_segment_t *segment, mpool_extent_id_t id)
{
    mpool_run_t all = mpool_run_of(&segment->arena->extents.nodes[id]);
    mpool_segment_use(segment, mpool_run_pages(all) << MPOOL_PAGE_SHIFT);
    return mpool_runs_take(segment->arena, id, all);
}

static mpool_run_t shifted(mpool_run_t run, uint64_t shift)
{
    return mpool_run_pages(run) ? (mpool_run_t){run.start + shift, run.end + shift} : run;
}

static void give_whole(mpool_heap_segment_t *segment, mpool_extent_id_t id, mpool_run_t dirty)
{
    size_t bytes = segment->arena->extents.nodes[id].count << MPOOL_PAGE_SHIFT;
    mpool_runs_give(segment->arena, id, dirty, MPOOL_ALL_PAGES);
    mpool_segment_unuse(segment, bytes);
}

bool mpool_remap_block(mpool_span_t *span, size_t bytes)
{
    mpool_heap_segment_t *segment = span->segment;
    mpool_arena_t *arena = segment->arena;
    mpool_heap_t *heap = arena->heap;
    size_t offset = (size_t)(span->start - (char *)segment->mapping.base);
    size_t had = arena->extents.nodes[span->extent].count << MPOOL_PAGE_SHIFT;
    size_t size = segment->used == had ? size_allowed(segment, offset + bytes,
                                                      offset + mpool_with_headroom(heap, bytes))
                                       : 0;
    mpool_page_entry_t *leaf = size && mpool_runs_prepare(arena) ? mpool_page_map_reserve() : NULL;
    if (!leaf)
        return false;
    /* Unlisted, so that no other thread cuts its headroom while the lock is dropped. */
    mpool_run_t dirty = mpool_headroom_forget(heap, span);
    dirty = mpool_run_within(dirty, mpool_run_of(&arena->extents.nodes[span->extent]));
    mpool_extent_id_t front = offset ? arena->extents.nodes[span->extent].before : 0;
    mpool_run_t front_dirty = front ? take_whole(segment, front) : MPOOL_NO_PAGES;
    size_t tail = segment->mapping.size - offset - had;
    if (tail) {
        mpool_run_t tail_dirty = mpool_runs_extend(arena, span->extent, tail >> MPOOL_PAGE_SHIFT);
        dirty.end = mpool_run_pages(tail_dirty) ? tail_dirty.end : dirty.end;
        mpool_segment_use(segment, tail);
    }
    size_t align = mpool_state_align(span, MPOOL_LOAD(span->states[0]));
    mpool_page_map_remove(span);
    uint64_t shift = 0;
    bool moved = remap(segment, size, &shift);
    span->start = (char *)segment->mapping.base + offset;
    mpool_page_map_use_reserved(span->start, leaf);
    MPOOL_STORE(span->states[0], mpool_plain_state(span->start, align));
    if (front)
        give_whole(segment, front, shifted(front_dirty, shift));
    if (moved)
        mpool_central_set_size(span, bytes);
    span->size_class = MPOOL_NO_CLASS;
    mpool_page_map_add(span);
    mpool_headroom_note(heap, span, shifted(dirty, shift));
    return moved;
}

mpool_heap_segment_t *mpool_remap_idle(mpool_arena_t *arena, size_t bytes)
{
    mpool_heap_segment_t *segment = mpool_segment_largest_idle(arena);
    /* With an eighth to spare, since the next request is often a little larger again. */
    size_t size = segment ? size_allowed(segment, bytes, bytes + bytes / 8) : 0;
    if (!size || !mpool_runs_prepare(arena))
        return NULL;
    mpool_extent_id_t id = arena->extents.nodes[segment->fence].after;
    mpool_run_t dirty = take_whole(segment, id);
    uint64_t shift = 0;
    bool moved = remap(segment, size, &shift);
    give_whole(segment, id, shifted(dirty, shift));
    return moved ? segment : NULL;
}
