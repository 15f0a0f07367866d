/* Blocks out of and back into an arena's spans. All of it runs under the heap's lock. */
#ifndef MPOOL_HEAP_CENTRAL_H
#define MPOOL_HEAP_CENTRAL_H

#include "heap/heap_internal.h"

/* How a request is to be carved. */
typedef struct {
    size_t size; /* of a block */
    size_t size_class;
    size_t span_bytes, span_align;
} mpool_cut_t;

/* A `tight` cut is for when memory is short: the smallest slab, and no rounding of large blocks. */
mpool_cut_t mpool_cut_for(size_t size, size_t align, bool tight);

typedef enum {
    MPOOL_TAKEN,
    MPOOL_TAKEN_UNTOUCHED, /* from pages that were never handed out before */
    MPOOL_NO_ROOM,
    MPOOL_NO_METADATA
} mpool_taken_t;

/* True if a slab has a free block for this cut. */
bool mpool_central_has_slab(const mpool_arena_t *arena, const mpool_cut_t *cut);

/* Takes from 1 to `*count` blocks, all of one span, and sets `*count`. */
mpool_taken_t mpool_central_take(mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_block_t *blocks, size_t *count);

/* Their states must be 0. */
void mpool_central_give(mpool_heap_t *heap, const mpool_block_t *blocks, size_t count);

/* Resizes a span of one block in place. */
bool mpool_central_resize(mpool_span_t *span, size_t size);

/* The span that holds `address`, or NULL. Linear in the spans of its segment. */
mpool_span_t *mpool_central_find(mpool_heap_t *heap, const void *address);

/* Takes a segment's spans out of the page map, live or not. */
void mpool_central_forget(mpool_heap_segment_t *segment);

#endif
