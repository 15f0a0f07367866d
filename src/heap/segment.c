#include "heap/segment.h"

#include "base/audit.h"
#include "heap/depot.h"
#include "heap/page_map.h"
#include "util/callout.h"
#include "util/error.h"
#include "util/log.h"
#include "util/number.h"
#include "util/os.h"

#include <stdlib.h>

/* The reserve doubles at first; later it grows by a sixteenth, to stay close to what is used. */
#define FIRST_SEGMENT MPOOL_MIB
#define DOUBLING_ENDS (32 * MPOOL_MIB)
#define LATER_GROWTH 16
#define OVERSIZED (4 * MPOOL_MIB)

#define RETENTION_MS 1000

/* A multiple of the cut, so that a run of equal blocks leaves no tail. */
static size_t next_size(const mpool_heap_t *heap, const mpool_cut_t *cut)
{
    size_t size = mpool_max(mpool_min(heap->reserved, DOUBLING_ENDS), FIRST_SEGMENT);
    size = mpool_max(size, heap->reserved / LATER_GROWTH);
    return size - size % cut->span_bytes;
}

static mpool_status_t check_mapping(const mpool_segment_t *mapping)
{
    uintptr_t base = (uintptr_t)mapping->base;
    if (!base || base % mapping->align != 0 ||
        (base + mapping->size - 1) >> MPOOL_PAGE_MAP_ADDRESS_BITS)
        return MPOOL_FAIL(MPOOL_ERR_SYSTEM,
                          "the source gave a segment at %p; it must be aligned to %zu, below 2^%u",
                          mapping->base, mapping->align, MPOOL_PAGE_MAP_ADDRESS_BITS);
    return MPOOL_OK;
}

static mpool_status_t map_and_claim(mpool_heap_t *heap, mpool_heap_segment_t *segment)
{
    const mpool_source_t *source = &heap->source;
    mpool_segment_t *mapping = &segment->mapping;
    mpool_error_clear();
    mpool_status_t status = mpool_error_adopt(source->map(source->arg, mapping), "the source");
    if (status != MPOOL_OK)
        return status;
    status = check_mapping(mapping);
    if (status == MPOOL_OK)
        status = mpool_pool_claim(
            &(mpool_owner_t){heap->pool, &heap->module, mapping->base, mapping->size, segment});
    if (status != MPOOL_OK)
        source->unmap(source->arg, mapping);
    return status;
}

/* Counts a segment of at least `least` bytes against the limit; returns its size, or 0. */
static size_t commit(mpool_heap_t *heap, const mpool_cut_t *cut, size_t least, size_t most)
{
    size_t granularity = heap->source.granularity;
    pthread_mutex_lock(&heap->lock);
    size_t size = mpool_round_up(mpool_min(next_size(heap, cut), most), granularity);
    size = mpool_min(mpool_max(size, least), heap->limit - heap->committed);
    if (size < least) {
        size = 0;
    } else {
        heap->committed += size;
        heap->maps++;
        heap->in_transit++;
    }
    pthread_mutex_unlock(&heap->lock);
    return size;
}

static void uncommit(mpool_heap_t *heap, size_t size, bool was_mapped)
{
    pthread_mutex_lock(&heap->lock);
    heap->committed -= size;
    heap->unmaps += was_mapped;
    heap->segment_changes += was_mapped;
    pthread_mutex_unlock(&heap->lock);
    heap->in_transit--; /* after this, the heap may be destroyed */
}

mpool_status_t mpool_segment_map(mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_heap_segment_t **segment, bool *at_limit)
{
    mpool_heap_t *heap = arena->heap;
    size_t granularity = heap->source.granularity;
    size_t wanted_align = mpool_max(cut->span_align, granularity);
    size_t align = heap->source.flags & MPOOL_SOURCE_ALIGNS ? wanted_align : granularity;
    size_t least = mpool_round_up(cut->span_bytes + wanted_align - align, granularity);
    mpool_heap_segment_t *made = malloc(sizeof *made);
    *at_limit = false;
    if (!made)
        return MPOOL_FAIL_METADATA();

    mpool_status_t status = MPOOL_ERR_NO_MEMORY;
    for (size_t size = SIZE_MAX; status == MPOOL_ERR_NO_MEMORY && size > least;) {
        size = commit(heap, cut, least, size / 2);
        *at_limit = size == 0;
        if (*at_limit)
            break;
        *made = (mpool_heap_segment_t){.mapping = {.struct_size = sizeof made->mapping,
                                                   .size = size,
                                                   .align = align,
                                                   .domain = (unsigned)(arena - heap->arenas)},
                                       .arena = arena};
        mpool_callout_t callout;
        mpool_callout_begin(&callout, &heap->in_transit, 1);
        status = map_and_claim(heap, made);
        mpool_callout_end(&callout);
        if (status != MPOOL_OK)
            uncommit(heap, size, false);
    }
    if (status != MPOOL_OK) {
        free(made);
        return status;
    }
    mpool_log(MPOOL_LOG_SEGMENTS, "%s pool maps %s at %p", heap->pool->component,
              mpool_format_size(made->mapping.size).text, made->mapping.base);
    made->arena = &heap->arenas[made->mapping.domain % heap->arena_count];
    made->oversized =
        made->mapping.size == least && cut->span_bytes >= OVERSIZED && cut->span_bytes >= least / 4;
    *segment = made;
    return MPOOL_OK;
}

void mpool_segment_punch(mpool_heap_segment_t *segment, void *base, size_t size)
{
    mpool_heap_t *heap = segment->arena->heap;
    if (heap->pool->audit)
        mpool_trace_punch(heap->pool->audit->trace, segment->mapping.base,
                          (uintptr_t)base - (uintptr_t)segment->mapping.base, size);
    mpool_listeners_notify(&heap->pool->listeners, base, size);
    mpool_listeners_notify(&mpool_process_listeners, base, size);
    heap->source.punch(heap->source.arg, &segment->mapping, base, size);
    uncommit(heap, size, true);
}

void mpool_segments_unmap(mpool_heap_t *heap, mpool_list_t *segments)
{
    mpool_callout_t callout;
    mpool_callout_begin(&callout, &heap->in_transit, 0);
    MPOOL_LIST_EACH (at, segments)
        callout.carried++;
    MPOOL_LIST_EACH (at, segments) {
        mpool_heap_segment_t *segment = mpool_segment_of(at);
        size_t size = segment->mapping.size - segment->punched;
        mpool_log(MPOOL_LOG_SEGMENTS, "%s pool unmaps %s at %p", heap->pool->component,
                  mpool_format_size(size).text, segment->mapping.base);
        mpool_unclaim(heap->pool, segment->mapping.base);
        heap->source.unmap(heap->source.arg, &segment->mapping);
        heap->pool->punched -= segment->punched;
        free(segment);
        callout.carried--;
        uncommit(heap, size, true);
    }
    mpool_callout_end(&callout);
}

/* Mapping again what went back within the last second shows that it should have been kept. */
static void learn_from_growth(mpool_heap_t *heap, size_t size)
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
static void age_retention(mpool_heap_t *heap)
{
    mpool_retention_t *retention = &heap->retention;
    uint64_t now = mpool_os_milliseconds();
    retention->least_out = mpool_min(retention->least_out, heap->out_bytes);
    retention->most_out = mpool_max(retention->most_out, heap->out_bytes);
    if (now - retention->period_start < RETENTION_MS)
        return;
    uint64_t swing = retention->most_out - retention->least_out;
    bool was_quiet = now - retention->period_start >= 2 * (uint64_t)RETENTION_MS;
    retention->extra = was_quiet ? 0 : mpool_min(retention->extra, 2 * swing);
    retention->period_start = now;
    retention->least_out = retention->most_out = heap->out_bytes;
}

bool mpool_segment_attach(mpool_heap_segment_t *segment)
{
    mpool_heap_t *heap = segment->arena->heap;
    const mpool_segment_t *mapping = &segment->mapping;
    segment->fence = mpool_extents_add_range(&segment->arena->extents,
                                             (uintptr_t)mapping->base >> MPOOL_PAGE_SHIFT,
                                             mapping->size >> MPOOL_PAGE_SHIFT);
    if (!segment->fence) {
        mpool_list_append(&heap->surplus, &segment->link);
        return false;
    }
    segment->untouched = mapping->base;
    mpool_list_append(&heap->idle, &segment->link);
    heap->idle_bytes += mapping->size;
    heap->reserved += mapping->size;
    heap->peak_reserved = mpool_max(heap->peak_reserved, heap->reserved);
    heap->fallback_bytes += mapping->fallback;
    heap->segment_changes++;
    heap->in_transit--;
    learn_from_growth(heap, mapping->size);
    return true;
}

mpool_heap_segment_t *mpool_segment_at(mpool_heap_t *heap, const void *address)
{
    mpool_owner_t owner;
    return mpool_address_map_find(address, heap->pool, &owner) && owner.module == &heap->module
               ? owner.record
               : NULL;
}

bool mpool_segment_use(mpool_heap_segment_t *segment, char *start, size_t bytes)
{
    mpool_heap_t *heap = segment->arena->heap;
    if (segment->used == 0) {
        mpool_list_remove(&segment->link);
        mpool_list_append(&heap->busy, &segment->link);
        heap->idle_bytes -= segment->mapping.size;
    }
    segment->used += bytes;
    bool untouched = start >= segment->untouched;
    if (start + bytes > segment->untouched)
        segment->untouched = start + bytes;
    return untouched;
}

void mpool_segment_unuse(mpool_heap_segment_t *segment, size_t bytes)
{
    mpool_heap_t *heap = segment->arena->heap;
    segment->used -= bytes;
    if (segment->used == 0) {
        mpool_list_remove(&segment->link);
        mpool_list_append(&heap->idle, &segment->link);
        heap->idle_bytes += segment->mapping.size;
        if (segment->punched)
            mpool_segment_detach(segment);
    }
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

void mpool_segment_detach(mpool_heap_segment_t *segment)
{
    mpool_heap_t *heap = segment->arena->heap;
    segment->arena->recent = NULL;
    mpool_extents_remove_range(&segment->arena->extents, segment->fence);
    mpool_list_remove(&segment->link);
    mpool_list_append(&heap->surplus, &segment->link);
    heap->idle_bytes -= segment->mapping.size;
    heap->reserved -= segment->mapping.size - segment->punched;
    heap->fallback_bytes -= segment->mapping.fallback;
    heap->in_transit++;
}

static void note_release(mpool_retention_t *retention, size_t size)
{
    uint64_t now = mpool_os_milliseconds();
    if (now - retention->released_at > RETENTION_MS)
        retention->released = 0;
    retention->released += size;
    retention->released_at = now;
}

void mpool_heap_settle_and_unlock(mpool_heap_t *heap, bool all)
{
    if (all)
        heap->retention = (mpool_retention_t){0};
    if (heap->retention.extra)
        age_retention(heap);
    if (heap->depot_blocks && (all || mpool_segments_are_sparse(heap)))
        mpool_depots_empty(heap);
    while (heap->idle_bytes > (all ? 0 : allowance(heap))) {
        mpool_heap_segment_t *segment = mpool_segment_of(heap->idle.next);
        mpool_segment_detach(segment);
        /* With idle_keep=0 the user wants nothing kept, however use swings. */
        if (!all && heap->idle_keep)
            note_release(&heap->retention, segment->mapping.size);
    }
    mpool_list_t surplus = MPOOL_LIST_INIT(surplus);
    MPOOL_LIST_EACH (at, &heap->surplus) {
        mpool_list_remove(at);
        mpool_list_append(&surplus, at);
    }
    pthread_mutex_unlock(&heap->lock);
    if (!mpool_list_is_empty(&surplus))
        mpool_segments_unmap(heap, &surplus);
}
