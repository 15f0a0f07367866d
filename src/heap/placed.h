/* Ranges that someone else mapped, and that the heap's source has moved to its own memory. */
#ifndef MPOOL_HEAP_PLACED_H
#define MPOOL_HEAP_PLACED_H

#include "heap/heap_internal.h"

mpool_status_t mpool_heap_place(mpool_module_t *module, void *base, size_t size, unsigned flags);
mpool_status_t mpool_heap_unplace(mpool_module_t *module, void *base, size_t size);

/* Under the lock: the heap's `lend`, if one placed range holds all of this one; otherwise false. */
bool mpool_placed_lend(mpool_heap_t *heap, void *base, size_t size, bool lent, void **block);

/* At the heap's end. The pages are left alone, since their owner may have unmapped them. */
void mpool_placed_forget_all(mpool_heap_t *heap);

#endif
