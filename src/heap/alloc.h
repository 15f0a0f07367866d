/* The heap module's `alloc`: from the thread's cache, the arena, the source, then other caches. */
#ifndef MPOOL_HEAP_ALLOC_H
#define MPOOL_HEAP_ALLOC_H

#include <mpool/component.h>

/* No address space holds more, and sums of two such sizes can't overflow. */
#define MPOOL_LARGEST_BLOCK ((size_t)1 << 56)

mpool_status_t mpool_heap_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block);

/* Words "out of memory" for any module of ours that has `stats`. */
mpool_status_t mpool_fail_full(mpool_module_t *module, const char *component, size_t size,
                               size_t align, const char *cause);

/* Zeroes a new block, and frees it if that fails. */
mpool_status_t mpool_zero_or_free(mpool_module_t *module, void *block, size_t size);

#endif
