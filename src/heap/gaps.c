#include "heap/gaps.h"

#include "heap/segment.h"
#include "util/callout.h"

#define GAPS_AT_ONCE 64

typedef struct {
    mpool_heap_segment_t *segment;
    char *base;
    size_t size; /* 0 if the extent is in use, or has no whole granule */
} gap_t;

static gap_t gap_in(mpool_heap_segment_t *segment, mpool_extent_id_t id)
{
    const mpool_extent_t *extent = &segment->arena->extents.nodes[id];
    size_t granularity = segment->arena->heap->source.granularity;
    uintptr_t start = mpool_round_up(extent->start << MPOOL_PAGE_SHIFT, granularity);
    uintptr_t end =
        mpool_round_down((extent->start + extent->count) << MPOOL_PAGE_SHIFT, granularity);
    return (gap_t){segment, (char *)start,
                   !mpool_extent_is_used(extent) && start < end ? end - start : 0};
}

static mpool_extent_id_t after(const mpool_heap_segment_t *segment, mpool_extent_id_t id)
{
    mpool_extent_id_t next = segment->arena->extents.nodes[id].after;
    return next == segment->fence ? 0 : next;
}

/* Whoever listens may have pinned whole segments, and is promised that their pages stay. */
void mpool_gaps_discard(mpool_heap_t *heap)
{
    if (!heap->source.discard || heap->pool->observer ||
        mpool_listeners_any(&heap->pool->listeners))
        return;
    MPOOL_LIST_EACH (at, &heap->busy) {
        mpool_heap_segment_t *segment = mpool_segment_of(at);
        for (mpool_extent_id_t id = segment->fence; (id = after(segment, id));) {
            gap_t gap = gap_in(segment, id);
            if (gap.size && gap.base < segment->untouched) {
                mpool_listeners_notify(&mpool_process_listeners, gap.base, gap.size);
                heap->source.discard(heap->source.arg, gap.base, gap.size);
            }
        }
    }
}

/* Each gap counts as a use of its segment, which so stays until the source has been called. */
static size_t seize_gaps(mpool_heap_t *heap, gap_t *gaps)
{
    size_t count = 0;
    MPOOL_LIST_EACH (at, &heap->busy) {
        mpool_heap_segment_t *segment = mpool_segment_of(at);
        mpool_extents_t *extents = &segment->arena->extents;
        for (mpool_extent_id_t id = segment->fence; (id = after(segment, id));) {
            gap_t gap = gap_in(segment, id);
            if (count == GAPS_AT_ONCE || !mpool_extents_prepare(extents))
                return count;
            if (!gap.size)
                continue;
            mpool_extents_take_part(extents, id, (uintptr_t)gap.base >> MPOOL_PAGE_SHIFT,
                                    gap.size >> MPOOL_PAGE_SHIFT);
            mpool_segment_use(segment, gap.base, gap.size);
            segment->punched += gap.size;
            heap->pool->punched += gap.size;
            heap->reserved -= gap.size;
            heap->in_transit++;
            gaps[count++] = gap;
        }
    }
    return count;
}

bool mpool_gaps_punch(mpool_heap_t *heap)
{
    bool punched = false;
    for (size_t count = GAPS_AT_ONCE; heap->source.punch && count == GAPS_AT_ONCE;) {
        gap_t gaps[GAPS_AT_ONCE];
        pthread_mutex_lock(&heap->lock);
        count = heap->pool->observer ? 0 : seize_gaps(heap, gaps);
        pthread_mutex_unlock(&heap->lock);
        mpool_callout_t callout;
        mpool_callout_begin(&callout, &heap->in_transit, (unsigned)count);
        for (size_t i = 0; i < count; i++, callout.carried--)
            mpool_segment_punch(gaps[i].segment, gaps[i].base, gaps[i].size);
        mpool_callout_end(&callout);
        pthread_mutex_lock(&heap->lock);
        for (size_t i = 0; i < count; i++)
            mpool_segment_unuse(gaps[i].segment, gaps[i].size);
        mpool_heap_settle_and_unlock(heap, false);
        punched |= count > 0;
    }
    return punched;
}
