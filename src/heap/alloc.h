/* The heap module's `alloc`: from the thread's cache, the arena, the source, then other caches. */
#ifndef MPOOL_HEAP_ALLOC_H
#define MPOOL_HEAP_ALLOC_H

#include "heap/span.h"
#include "pool/request.h"
#include "util/sized.h"

#include <string.h>

struct mpool_heap;

/* No address space holds more, and sums of two such sizes can't overflow. */
#define MPOOL_LARGEST_BLOCK ((size_t)1 << 56)

/*
 * The `struct_size` of our modules, which have every slot all the same. A plugin of the first
 * release may copy one into its own, smaller struct, size and all.
 */
#define MPOOL_FIRST_MODULE_SIZE MPOOL_SIZE_THROUGH(mpool_module_t, resize)

/* Such a plugin may also pass its own, smaller statistics. */
static inline void mpool_stats_write(mpool_stats_t *theirs, mpool_stats_t ours)
{
    ours.struct_size =
        theirs->struct_size == sizeof ours ? sizeof ours : offsetof(mpool_stats_t, peak_fallback);
    memcpy(theirs, &ours, ours.struct_size);
}

/* A flag that only the heap passes to itself: the block replaces one that has outgrown its place.
 */
#define MPOOL_ALLOC_GROWING 0x80000000U

mpool_status_t mpool_heap_fail_at_limit(struct mpool_heap *heap, size_t size, size_t align);

mpool_status_t mpool_heap_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block);

/* Frees a live block of this span that is not lent. */
void mpool_heap_free_slowly(mpool_span_t *span, mpool_block_t block);

/* Words "out of memory" for any module of ours that has `stats`. */
mpool_status_t mpool_fail_full(mpool_module_t *module, const char *component, size_t size,
                               size_t align, const char *cause);

/* Zeroes part of a new block, and frees the block if that fails. */
mpool_status_t mpool_zero_or_free(mpool_module_t *module, void *block, size_t offset, size_t size);

#endif
