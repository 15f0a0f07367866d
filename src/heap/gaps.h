/* Giving back the free pages of segments that are still in use. Call these without the lock. */
#ifndef MPOOL_HEAP_GAPS_H
#define MPOOL_HEAP_GAPS_H

#include "heap/heap_internal.h"

/* Drops their contents, if the source can. */
void mpool_gaps_discard(mpool_heap_t *heap);

/* Gives them back for good, if the source can; true if there were any. */
bool mpool_gaps_punch(mpool_heap_t *heap);

#endif
