/* Size classes: multiples of 16 up to 256 bytes, then 16 for each power of two up to 64 KiB. */
#ifndef MPOOL_HEAP_SIZE_CLASS_H
#define MPOOL_HEAP_SIZE_CLASS_H

#include "util/compiler.h"

#include <string.h>

/* The heap's page is its own unit of carving, whatever the memory's real page size. */
#define MPOOL_PAGE_SHIFT 12U
#define MPOOL_PAGE ((size_t)1 << MPOOL_PAGE_SHIFT)

#define MPOOL_CLASS_BITS 4U
#define MPOOL_CLASSES_BELOW(shift) (((shift)-7U) << MPOOL_CLASS_BITS)

/* A small block has a class. A large one is whole pages, from a supply that all sizes share. */
#define MPOOL_SMALL_SHIFT 16U
#define MPOOL_LARGEST_SMALL ((size_t)1 << MPOOL_SMALL_SHIFT)
#define MPOOL_CLASSES MPOOL_CLASSES_BELOW(MPOOL_SMALL_SHIFT)
#define MPOOL_LARGE_CLASS MPOOL_CLASSES    /* a thread may keep one such block */
#define MPOOL_NO_CLASS (MPOOL_CLASSES + 1) /* and none of these */

#define MPOOL_SLAB_MOST_BLOCKS 256U

/*
 * The offset of a request's last byte, once its size is rounded up to its alignment. The class of
 * that size is a multiple of the alignment too, so every block in it is aligned, up to a page.
 */
MPOOL_INLINE size_t mpool_last_offset(size_t size, size_t align_mask)
{
    return (size - 1) | align_mask;
}

static inline size_t mpool_class_of(size_t last_offset)
{
    unsigned shift = mpool_highest_bit(last_offset | 256) - MPOOL_CLASS_BITS;
    return ((shift - 4) << MPOOL_CLASS_BITS) + (last_offset >> shift);
}

static inline size_t mpool_class_size(size_t size_class)
{
    size_t steps = (size_t)1 << MPOOL_CLASS_BITS;
    size_t doublings = size_class < steps ? 0 : size_class / steps - 1;
    return (size_class - doublings * steps + 1) << (doublings + 4);
}

#endif
