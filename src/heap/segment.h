/* Segments: how they are sized, and the calls to the source. */
#ifndef MPOOL_HEAP_SEGMENT_H
#define MPOOL_HEAP_SEGMENT_H

#include "heap/central.h"

static inline mpool_heap_segment_t *mpool_segment_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, mpool_heap_segment_t, link);
}

/*
 * Without the lock: maps a segment that can hold the cut. It is in transit until
 * mpool_segment_attach(). `*at_limit` tells the `size` hint from a source that is full.
 */
mpool_status_t mpool_segment_map(mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_heap_segment_t **segment, bool *at_limit);

/* Without the lock: gives back the segments of a list, and ends their transit. */
void mpool_segments_unmap(mpool_heap_t *heap, mpool_list_t *segments);

/* Without the lock: counts bytes that the source has back, and ends one transit. */
void mpool_segment_uncommit(mpool_heap_t *heap, size_t size, bool was_mapped);

/* The rest run under the lock. If attaching finds no memory, the segment becomes surplus. */
bool mpool_segment_attach(mpool_heap_segment_t *segment);

/* The largest idle segment of the arena, or NULL. */
mpool_heap_segment_t *mpool_segment_largest_idle(const mpool_arena_t *arena);

/* Makes an idle segment surplus. */
void mpool_segment_detach(mpool_heap_segment_t *segment);

mpool_heap_segment_t *mpool_segment_at(mpool_heap_t *heap, const void *address);

/* The same for an address that is known to be the arena's; usually that of the last call. */
static inline mpool_heap_segment_t *mpool_segment_of_extent(mpool_arena_t *arena, const char *start)
{
    const mpool_heap_segment_t *recent = arena->recent;
    if (!recent || (uintptr_t)start - (uintptr_t)recent->mapping.base >= recent->mapping.size)
        arena->recent = mpool_segment_at(arena->heap, start);
    return arena->recent;
}

void mpool_segment_use(mpool_heap_segment_t *segment, size_t bytes);
void mpool_segment_unuse(mpool_heap_segment_t *segment, size_t bytes);

#endif
