/* Resizing a live block of the heap. Call these without the lock. */
#ifndef MPOOL_HEAP_GROWTH_H
#define MPOOL_HEAP_GROWTH_H

#include "heap/heap_internal.h"

bool mpool_growth_in_place(mpool_span_t *span, size_t size);

/* For a block that can't grow in place: moves its pages, or else copies it to where it can. */
mpool_status_t mpool_growth_move(mpool_module_t *module, void *block, size_t size, void **moved);

#endif
