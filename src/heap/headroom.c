#include "heap/headroom.h"

#include "heap/runs.h"
#include "heap/segment.h"

static mpool_run_t written(const mpool_span_t *span, uint64_t dirty_end)
{
    return (mpool_run_t){
        0, mpool_max(dirty_end, ((uintptr_t)span->start + span->size) >> MPOOL_PAGE_SHIFT)};
}

static const mpool_extent_t *extent_of(const mpool_span_t *span)
{
    return &span->segment->arena->extents.nodes[span->extent];
}

/* False if there was nothing to cut, or no memory for that. */
static bool cut_to(const mpool_grower_t *grower, size_t bytes)
{
    const mpool_span_t *span = grower->span;
    size_t had = extent_of(span)->count << MPOOL_PAGE_SHIFT;
    if (had <= bytes || !mpool_runs_prepare(span->segment->arena))
        return false;
    mpool_runs_shorten(span->segment->arena, span->extent, bytes >> MPOOL_PAGE_SHIFT,
                       written(span, grower->dirty_end));
    mpool_segment_unuse(span->segment, had - bytes);
    return true;
}

static mpool_grower_t *find(mpool_heap_t *heap, const mpool_span_t *span)
{
    for (mpool_grower_t *grower = heap->growers; grower < heap->growers + heap->grower_count;
         grower++) {
        if (grower->span == span)
            return grower;
    }
    return NULL;
}

void mpool_headroom_note(mpool_heap_t *heap, mpool_span_t *span, mpool_run_t dirty)
{
    mpool_grower_t *grower = find(heap, span);
    if (!grower && heap->grower_count < MPOOL_MOST_GROWERS)
        *(grower = &heap->growers[heap->grower_count++]) = (mpool_grower_t){.span = span};
    /* Past that many, a block gets no headroom. */
    mpool_grower_t unlisted = {.span = span};
    grower = grower ? grower : &unlisted;
    grower->dirty_end = mpool_max(grower->dirty_end, mpool_run_pages(dirty) ? dirty.end : 0);
    grower->period = heap->decay.period;
    if (grower == &unlisted)
        cut_to(grower, span->size);
}

mpool_run_t mpool_headroom_forget(mpool_heap_t *heap, const mpool_span_t *span)
{
    mpool_grower_t *grower = find(heap, span);
    if (!grower)
        return MPOOL_ALL_PAGES;
    mpool_run_t dirty = written(span, grower->dirty_end);
    *grower = heap->growers[--heap->grower_count];
    return dirty;
}

bool mpool_headroom_release(mpool_heap_t *heap, mpool_headroom_part_t part)
{
    bool any = false;
    for (unsigned i = heap->grower_count; i-- > 0;) {
        const mpool_grower_t *grower = &heap->growers[i];
        size_t size = grower->span->size;
        if (part == MPOOL_HEADROOM_EXCESS) {
            any |= cut_to(grower, mpool_with_headroom(heap, size));
        } else if (part == MPOOL_HEADROOM_ALL || grower->period != heap->decay.period) {
            any |= cut_to(grower, size);
            mpool_headroom_forget(heap, grower->span);
        }
    }
    return any;
}

bool mpool_headroom_is_in(const mpool_arena_t *arena, mpool_extent_id_t id)
{
    for (unsigned i = 0; i < arena->heap->grower_count; i++) {
        const mpool_span_t *span = arena->heap->growers[i].span;
        if (span->extent == id && span->segment->arena == arena)
            return true;
    }
    return false;
}

uint64_t mpool_headroom_clean(const mpool_heap_t *heap)
{
    uint64_t pages = 0;
    for (const mpool_grower_t *grower = heap->growers; grower < heap->growers + heap->grower_count;
         grower++)
        pages += mpool_run_pages((mpool_run_t){written(grower->span, grower->dirty_end).end,
                                               mpool_run_of(extent_of(grower->span)).end});
    return pages << MPOOL_PAGE_SHIFT;
}
