/* Making a segment longer by moving its pages, which saves both a copy and their faults. */
#ifndef MPOOL_HEAP_REMAP_H
#define MPOOL_HEAP_REMAP_H

#include "heap/heap_internal.h"

/* Below this, a copy is as cheap, and a segment of its own would be wasteful. */
#define MPOOL_LEAST_REMAPPED (256 * MPOOL_KIB)

/* Both are called with the lock, drop it meanwhile, and return with it. */

/* Grows a block that is alone in its segment; its address may change. */
bool mpool_remap_block(mpool_span_t *span, size_t bytes);

/* Grows the arena's largest idle segment, which is too small, to hold `bytes`; or returns NULL. */
mpool_heap_segment_t *mpool_remap_idle(mpool_arena_t *arena, size_t bytes);

#endif
