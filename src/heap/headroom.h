/* Pages that are set aside after a growing block, so that it can go on in place. Under the lock. */
#ifndef MPOOL_HEAP_HEADROOM_H
#define MPOOL_HEAP_HEADROOM_H

#include "heap/heap_internal.h"

/* What to take for a growing block of this size. Scarce memory gets less, since it is real. */
static inline size_t mpool_with_headroom(const mpool_heap_t *heap, size_t bytes)
{
    return mpool_round_up(bytes + bytes / (mpool_heap_is_lazy(heap) ? 2 : 16), MPOOL_PAGE);
}

/* Lists a span that has just grown. `dirty` is what it took of pages that were not fresh. */
void mpool_headroom_note(mpool_heap_t *heap, mpool_span_t *span, mpool_run_t dirty);

/* Unlists a span, if it is listed. Returns the pages of its extent that may have been written. */
mpool_run_t mpool_headroom_forget(mpool_heap_t *heap, const mpool_span_t *span);

typedef enum {
    MPOOL_HEADROOM_ALL,
    MPOOL_HEADROOM_UNUSED, /* of blocks that didn't grow in this period */
    MPOOL_HEADROOM_EXCESS  /* beyond the usual, where a block took a whole idle segment */
} mpool_headroom_part_t;

/* Frees it; true if there was any. */
bool mpool_headroom_release(mpool_heap_t *heap, mpool_headroom_part_t part);

/* Whether the extent is a listed span's, and so may end in headroom. */
bool mpool_headroom_is_in(const mpool_arena_t *arena, mpool_extent_id_t id);

/* The bytes of headroom that were never written. */
uint64_t mpool_headroom_clean(const mpool_heap_t *heap);

#endif
