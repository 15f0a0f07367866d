#include "heap/retention.h"

#include "heap/depot.h"
#include "heap/segment.h"
#include "util/os.h"

#define RETENTION_MS 1000

/* Mapping again what went back within the last second shows that it should have been kept. */
void mpool_retention_note_growth(mpool_heap_t *heap, size_t size)
{
    mpool_retention_t *retention = &heap->retention;
    uint64_t now = mpool_os_milliseconds();
    if (now - retention->released_at > RETENTION_MS)
        retention->released = 0;
    if (!retention->released)
        return;
    retention->released -= mpool_min(retention->released, size);
    retention->released_at = now;
    retention->extra += size;
    retention->period_start = now;
    retention->least_out = retention->most_out = heap->out_bytes;
}

/* The extra lasts only while use keeps swinging by about that much each second. */
void mpool_retention_age(mpool_heap_t *heap, uint64_t now)
{
    mpool_retention_t *retention = &heap->retention;
    retention->least_out = mpool_min(retention->least_out, heap->out_bytes);
    retention->most_out = mpool_max(retention->most_out, heap->out_bytes);
    if (now < retention->period_start + RETENTION_MS)
        return;
    uint64_t swing = retention->most_out - retention->least_out;
    bool was_quiet = now - retention->period_start >= 2 * (uint64_t)RETENTION_MS;
    retention->extra = was_quiet ? 0 : mpool_min(retention->extra, 2 * swing);
    retention->period_start = now;
    retention->least_out = retention->most_out = heap->out_bytes;
}

static void note_release(mpool_retention_t *retention, size_t size)
{
    uint64_t now = mpool_os_milliseconds();
    if (now - retention->released_at > RETENTION_MS)
        retention->released = 0;
    retention->released += size;
    retention->released_at = now;
}

static uint64_t allowance(const mpool_heap_t *heap)
{
    return mpool_heap_is_open(heap) ? heap->idle_keep + heap->retention.extra : 0;
}

bool mpool_segments_are_sparse(const mpool_heap_t *heap)
{
    /* While one thread refills as fast as another frees, emptying would only undo their work. */
    bool shrinking = heap->out_bytes + heap->idle_keep <= heap->out_at_refill || !heap->idle_keep;
    return shrinking &&
           heap->reserved - heap->out_bytes > mpool_max(allowance(heap), heap->out_bytes);
}

void mpool_heap_unlock(mpool_heap_t *heap, bool all)
{
    if (all)
        heap->retention = (mpool_retention_t){0};
    if (heap->depot_bytes && (all || mpool_segments_are_sparse(heap)))
        mpool_depots_empty(heap);
    while (heap->idle_bytes > (all ? 0 : allowance(heap)) && mpool_may_release()) {
        mpool_heap_segment_t *segment = mpool_segment_of(heap->idle.next);
        mpool_segment_detach(segment);
        /* With idle_keep=0 the user wants nothing kept, however use swings. */
        if (!all && heap->idle_keep)
            note_release(&heap->retention, segment->mapping.size);
    }
    if (mpool_list_is_empty(&heap->surplus)) {
        mpool_mutex_unlock(&heap->lock);
        return;
    }
    mpool_list_t surplus = MPOOL_LIST_INIT(surplus);
    MPOOL_LIST_EACH (at, &heap->surplus) {
        mpool_list_remove(at);
        mpool_list_append(&surplus, at);
    }
    /*
     * mpool_finalize() must not wait for a call's callbacks, which may be waiting for its thread.
     * An exiting thread is in transit already. It is waited for, since the program made no call.
     */
    mpool_t *pool = heap->pool;
    unsigned lingers = !mpool_callout_share(&heap->in_transit);
    pool->lingering += lingers;
    mpool_mutex_unlock(&heap->lock);
    mpool_segments_unmap(heap, &surplus);
    pool->lingering -= lingers;
}
