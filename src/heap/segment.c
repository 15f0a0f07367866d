#include "heap/segment.h"

#include "heap/page_map.h"
#include "heap/runs.h"
#include "util/error.h"
#include "util/log.h"
#include "util/number.h"
#include "util/wait.h"

/* The reserve doubles at first; later it grows by a sixteenth, to stay close to what is used. */
#define FIRST_SEGMENT MPOOL_MIB
#define DOUBLING_ENDS (32 * MPOOL_MIB)
#define LATER_GROWTH 16
#define OVERSIZED (4 * MPOOL_MIB)

/* A multiple of the cut, so that a run of equal blocks leaves no tail. */
static size_t next_size(const mpool_heap_t *heap, const mpool_cut_t *cut)
{
    if ((cut->growing && mpool_heap_is_lazy(heap)) || (heap->source.flags & MPOOL_SOURCE_EXACT))
        return cut->span_bytes;
    uint64_t mapped = heap->reserved - heap->placed_bytes;
    size_t size = mpool_max(mpool_min(mapped, DOUBLING_ENDS), FIRST_SEGMENT);
    size = mpool_max(size, mapped / LATER_GROWTH);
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
        status =
            mpool_pool_claim(&(mpool_owner_t){heap->pool, &heap->module, mapping->base,
                                              mapping->size, segment, .piece = mapping->piece});
    if (status != MPOOL_OK)
        source->unmap(source->arg, mapping);
    return status;
}

/* Counts a segment of at least `least` bytes against the limit; returns its size, or 0. */
static size_t commit(mpool_heap_t *heap, const mpool_cut_t *cut, size_t least, size_t most)
{
    size_t granularity = heap->source.granularity;
    mpool_mutex_lock(&heap->lock);
    size_t size = mpool_round_up(mpool_min(next_size(heap, cut), most), granularity);
    size = mpool_min(mpool_max(size, least), mpool_heap_room(heap));
    if (size < least) {
        size = 0;
    } else {
        heap->committed += size;
        heap->maps++;
        heap->in_transit++;
    }
    mpool_mutex_unlock(&heap->lock);
    return size;
}

void mpool_segment_uncommit(mpool_heap_t *heap, size_t size, bool was_mapped)
{
    mpool_mutex_lock(&heap->lock);
    MPOOL_ASSERT(size <= heap->committed);
    heap->committed -= size;
    heap->refused_size = was_mapped ? SIZE_MAX : size;
    heap->unmaps += was_mapped;
    heap->segment_changes += was_mapped;
    mpool_mutex_unlock(&heap->lock);
    mpool_count_down(&heap->in_transit); /* after this, the heap may be destroyed */
}

mpool_status_t mpool_segment_map(mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_heap_segment_t **segment, bool *at_limit)
{
    mpool_heap_t *heap = arena->heap;
    size_t granularity = heap->source.granularity;
    size_t wanted_align = mpool_max(cut->span_align, granularity);
    size_t align = heap->source.flags & MPOOL_SOURCE_ALIGNS ? wanted_align : granularity;
    size_t least = mpool_round_up(cut->span_bytes + wanted_align - align, granularity);
    mpool_heap_segment_t *made = mpool_metadata_alloc(sizeof *made);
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
                                                   .domain = (unsigned)(arena - heap->arenas),
                                                   .is_registered = mpool_heap_is_pinned(heap)},
                                       .arena = arena};
        mpool_callout_t callout;
        mpool_callout_begin(&callout, &heap->in_transit, 1);
        status = map_and_claim(heap, made);
        mpool_callout_end(&callout);
        if (status != MPOOL_OK)
            mpool_segment_uncommit(heap, size, false);
    }
    if (status != MPOOL_OK) {
        mpool_metadata_free(made);
        return status;
    }
    mpool_log(MPOOL_LOG_SEGMENTS, "%s pool maps %s at %p", heap->component,
              mpool_format_size(made->mapping.size).text, made->mapping.base);
    made->arena = &heap->arenas[made->mapping.domain % heap->arena_count];
    made->oversized =
        made->mapping.size == least && cut->span_bytes >= OVERSIZED && cut->span_bytes >= least / 4;
    *segment = made;
    return MPOOL_OK;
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
        mpool_log(MPOOL_LOG_SEGMENTS, "%s pool unmaps %s at %p", heap->component,
                  mpool_format_size(size).text, segment->mapping.base);
        mpool_unclaim(heap->pool, segment->mapping.base);
        heap->source.unmap(heap->source.arg, &segment->mapping);
        mpool_metadata_free(segment);
        callout.carried--;
        mpool_segment_uncommit(heap, size, true);
    }
    mpool_callout_end(&callout);
}

bool mpool_segment_attach(mpool_heap_segment_t *segment)
{
    mpool_heap_t *heap = segment->arena->heap;
    const mpool_segment_t *mapping = &segment->mapping;
    mpool_arena_t *arena = segment->arena;
    mpool_run_t all = {(uintptr_t)mapping->base >> MPOOL_PAGE_SHIFT,
                       ((uintptr_t)mapping->base + mapping->size) >> MPOOL_PAGE_SHIFT};
    segment->fence = mpool_runs_prepare(arena)
                         ? mpool_extents_add_range(&arena->extents, all.start, mpool_run_pages(all))
                         : 0;
    if (!segment->fence) {
        mpool_list_append(&heap->surplus, &segment->link);
        return false;
    }
    arena->wear[arena->extents.nodes[segment->fence].after] =
        (mpool_wear_t){.recent = all, .period = heap->decay.period};
    mpool_list_append(&heap->idle, &segment->link);
    heap->idle_bytes += mapping->size;
    heap->reserved += mapping->size;
    heap->peak_reserved = mpool_max(heap->peak_reserved, heap->reserved);
    heap->misplaced += mapping->fallback;
    heap->peak_misplaced = mpool_max(heap->peak_misplaced, heap->misplaced);
    heap->segment_changes++;
    mpool_count_down(&heap->in_transit);
    mpool_vacancy_change(&heap->vacancy);
    return true;
}

mpool_heap_segment_t *mpool_segment_at(mpool_heap_t *heap, const void *address)
{
    mpool_owner_t owner;
    return mpool_address_map_find(address, heap->pool, &owner) && owner.module == &heap->module
               ? owner.record
               : NULL;
}

mpool_heap_segment_t *mpool_segment_largest_idle(const mpool_arena_t *arena)
{
    mpool_heap_segment_t *largest = NULL;
    MPOOL_LIST_EACH (at, &arena->heap->idle) {
        mpool_heap_segment_t *segment = mpool_segment_of(at);
        if (segment->arena == arena && (!largest || segment->mapping.size > largest->mapping.size))
            largest = segment;
    }
    return largest;
}

void mpool_segment_use(mpool_heap_segment_t *segment, size_t bytes)
{
    mpool_heap_t *heap = segment->arena->heap;
    if (segment->used == 0) {
        mpool_list_remove(&segment->link);
        mpool_list_append(&heap->busy, &segment->link);
        heap->idle_bytes -= segment->mapping.size;
    }
    segment->used += bytes;
    heap->used += bytes;
}

void mpool_segment_unuse(mpool_heap_segment_t *segment, size_t bytes)
{
    mpool_heap_t *heap = segment->arena->heap;
    MPOOL_ASSERT(bytes <= segment->used);
    segment->used -= bytes;
    heap->used -= bytes;
    if (segment->used == 0) {
        mpool_list_remove(&segment->link);
        mpool_list_append(&heap->idle, &segment->link);
        heap->idle_bytes += segment->mapping.size;
        if (segment->punched)
            mpool_segment_detach(segment);
    }
}

void mpool_segment_detach(mpool_heap_segment_t *segment)
{
    mpool_heap_t *heap = segment->arena->heap;
    MPOOL_ASSERT(segment->used == 0);
    const mpool_extent_t *nodes = segment->arena->extents.nodes;
    for (mpool_extent_id_t id = nodes[segment->fence].after; id != segment->fence;
         id = nodes[id].after) {
        if (!mpool_extent_is_used(&nodes[id]))
            heap->dirty -= mpool_run_pages(segment->arena->wear[id].dirty) << MPOOL_PAGE_SHIFT;
    }
    segment->arena->recent = NULL;
    mpool_extents_remove_range(&segment->arena->extents, segment->fence);
    mpool_list_remove(&segment->link);
    mpool_list_append(&heap->surplus, &segment->link);
    heap->idle_bytes -= segment->mapping.size;
    heap->reserved -= segment->mapping.size - segment->punched;
    heap->misplaced -= segment->mapping.fallback;
    heap->in_transit++;
}
