#include "heap/gaps.h"

#include "heap/retention.h"
#include "heap/segment.h"

typedef struct {
    mpool_heap_segment_t *segment;
    char *base;
    size_t size; /* 0 if the extent is in use, or has no whole granule */
    mpool_extent_id_t extent;
} gap_t;

static gap_t gap_in(mpool_heap_segment_t *segment, mpool_extent_id_t id)
{
    const mpool_extent_t *extent = &segment->arena->extents.nodes[id];
    size_t granularity = segment->arena->heap->source.granularity;
    uintptr_t start = mpool_round_up(extent->start << MPOOL_PAGE_SHIFT, granularity);
    uintptr_t end =
        mpool_round_down((extent->start + extent->count) << MPOOL_PAGE_SHIFT, granularity);
    return (gap_t){segment, (char *)start,
                   !mpool_extent_is_used(extent) && start < end ? end - start : 0, id};
}

static mpool_extent_id_t after(const mpool_heap_segment_t *segment, mpool_extent_id_t id)
{
    mpool_extent_id_t next = segment->arena->extents.nodes[id].after;
    return next == segment->fence ? 0 : next;
}

/*
 * Takes gaps out of the free pages, so that no block is carved from one while the source has it.
 * Each counts as a use of its segment, which so stays. Without `gaps`, it only counts.
 */
static size_t seize_gaps(mpool_heap_t *heap, bool to_punch, gap_t *gaps, size_t most)
{
    size_t count = 0;
    MPOOL_LIST_EACH (at, &heap->busy) {
        mpool_heap_segment_t *segment = mpool_segment_of(at);
        mpool_extents_t *extents = &segment->arena->extents;
        for (mpool_extent_id_t id = segment->fence; (id = after(segment, id));) {
            gap_t gap = gap_in(segment, id);
            if (!gap.size || (!to_punch && gap.base >= segment->untouched))
                continue;
            if (gaps && (count == most || !mpool_extents_prepare(extents)))
                return count;
            if (gaps) {
                mpool_extents_take_part(extents, id, (uintptr_t)gap.base >> MPOOL_PAGE_SHIFT,
                                        gap.size >> MPOOL_PAGE_SHIFT);
                segment->used += gap.size;
                heap->in_transit++;
                gaps[count] = gap;
            }
            count++;
        }
    }
    return count;
}

/* Counts the gaps first, and takes all in one pass. NULL if there are none, or no memory. */
static gap_t *seize_all(mpool_heap_t *heap, bool to_punch, size_t *count)
{
    mpool_mutex_lock(&heap->lock);
    size_t most = seize_gaps(heap, to_punch, NULL, 0);
    gap_t *gaps = most ? mpool_metadata_alloc(most * sizeof *gaps) : NULL;
    *count = gaps ? seize_gaps(heap, to_punch, gaps, most) : 0;
    for (size_t i = 0; to_punch && i < *count; i++) {
        gaps[i].segment->punched += gaps[i].size;
        heap->reserved -= gaps[i].size;
    }
    mpool_mutex_unlock(&heap->lock);
    return gaps;
}

static void discard(mpool_heap_t *heap, const gap_t *gap)
{
    mpool_pool_tell_discard(gap->base, gap->size);
    heap->source.discard(heap->source.arg, gap->base, gap->size);
    mpool_mutex_lock(&heap->lock);
    mpool_extents_give(&gap->segment->arena->extents, gap->extent);
    heap->segment_changes++;
    mpool_mutex_unlock(&heap->lock);
    mpool_count_down(&heap->in_transit);
}

static bool release_gaps(mpool_heap_t *heap, bool to_punch)
{
    if (!mpool_pool_begin_partial_release(heap->pool, !to_punch))
        return false;
    size_t count = 0;
    gap_t *gaps = seize_all(heap, to_punch, &count);
    mpool_callout_t release;
    mpool_callout_t transit;
    mpool_callout_begin(&release, &heap->pool->partial_releases, 1);
    mpool_callout_begin(&transit, &heap->in_transit, (unsigned)count);
    for (size_t i = 0; i < count; i++, transit.carried--) {
        if (to_punch)
            mpool_segment_punch(gaps[i].segment, gaps[i].base, gaps[i].size);
        else
            discard(heap, &gaps[i]);
    }
    mpool_callout_end(&transit);
    mpool_callout_end(&release);
    mpool_pool_end_partial_release(heap->pool);
    mpool_mutex_lock(&heap->lock);
    for (size_t i = 0; i < count; i++)
        mpool_segment_unuse(gaps[i].segment, gaps[i].size);
    mpool_heap_unlock(heap, false);
    mpool_metadata_free(gaps);
    return count > 0;
}

void mpool_gaps_discard(mpool_heap_t *heap)
{
    if (heap->source.discard)
        release_gaps(heap, false);
}

bool mpool_gaps_punch(mpool_heap_t *heap)
{
    return heap->source.punch && release_gaps(heap, true);
}
