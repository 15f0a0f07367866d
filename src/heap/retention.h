/* When idle segments go back to the source. Under the heap's lock. */
#ifndef MPOOL_HEAP_RETENTION_H
#define MPOOL_HEAP_RETENTION_H

#include "heap/heap_internal.h"

void mpool_retention_note_growth(mpool_heap_t *heap, size_t size);
void mpool_retention_age(mpool_heap_t *heap, uint64_t now);

/* Whether most of the reserve is free, and more of it than the pool would keep idle. */
bool mpool_segments_are_sparse(const mpool_heap_t *heap);

/* Unlocks, and unmaps the idle segments that the rule gives back, or all of them. */
void mpool_heap_unlock(mpool_heap_t *heap, bool all);

#endif
