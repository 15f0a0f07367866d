/* Giving back the free pages of segments that are still in use. */
#ifndef MPOOL_HEAP_GAPS_H
#define MPOOL_HEAP_GAPS_H

#include "heap/heap_internal.h"

/* Under the lock: drops their contents, if the source can. */
void mpool_gaps_discard(mpool_heap_t *heap);

/* Without the lock: gives them back for good, if the source can; true if there were any. */
bool mpool_gaps_punch(mpool_heap_t *heap);

#endif
