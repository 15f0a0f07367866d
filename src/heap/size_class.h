/* Size classes: multiples of 16 up to 256 bytes, then 16 for each power of two up to 32 MiB. */
#ifndef MPOOL_HEAP_SIZE_CLASS_H
#define MPOOL_HEAP_SIZE_CLASS_H

#include "util/compiler.h"

#include <string.h>

/* The heap's page is its own unit of carving, whatever the memory's real page size. */
#define MPOOL_PAGE_SHIFT 12U
#define MPOOL_PAGE ((size_t)1 << MPOOL_PAGE_SHIFT)

#define MPOOL_CLASS_BITS 4U
#define MPOOL_SMALLEST_SHIFT 3U
#define MPOOL_SLAB_SHIFT 16U    /* classes up to here share slabs */
#define MPOOL_LARGEST_SHIFT 25U /* blocks beyond here have no class */
#define MPOOL_SLAB_CLASSES ((MPOOL_SLAB_SHIFT - MPOOL_SMALLEST_SHIFT) << MPOOL_CLASS_BITS)
#define MPOOL_CLASSES ((MPOOL_LARGEST_SHIFT - MPOOL_SMALLEST_SHIFT) << MPOOL_CLASS_BITS)
#define MPOOL_NO_CLASS MPOOL_CLASSES

#define MPOOL_SLAB_MOST_BLOCKS 256U

/*
 * The offset of a request's last byte, once its size is rounded up to its alignment. The class of
 * that size is a multiple of the alignment too, so every block in it is aligned, up to a page.
 */
MPOOL_INLINE size_t mpool_last_offset(size_t size, size_t align_mask)
{
    return (size - 1) | align_mask | 15;
}

/*
 * A double's exponent and top mantissa bits are the class: no branch, no table, and faster than
 * the bit scan of baseline x86-64. The conversion is exact, so it raises no floating-point flag.
 */
MPOOL_INLINE size_t mpool_class_of(size_t last_offset)
{
    double number = (double)(int32_t)last_offset;
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return (bits >> (52 - MPOOL_CLASS_BITS)) - ((1023 + MPOOL_SMALLEST_SHIFT) << MPOOL_CLASS_BITS);
}

static inline size_t mpool_class_size(size_t size_class)
{
    size_t steps = (size_t)1 << MPOOL_CLASS_BITS;
    size_t exponent = (size_class >> MPOOL_CLASS_BITS) + MPOOL_SMALLEST_SHIFT;
    return mpool_round_up(((steps + size_class % steps + 1) << exponent) >> MPOOL_CLASS_BITS, 16);
}

/* The class whose blocks have exactly this size, if there is one. */
static inline size_t mpool_class_of_exact(size_t size)
{
    if ((size - 1) >> MPOOL_LARGEST_SHIFT)
        return MPOOL_NO_CLASS;
    size_t size_class = mpool_class_of(size - 1);
    return mpool_class_size(size_class) == size ? size_class : MPOOL_NO_CLASS;
}

/* A slab has about 64 blocks, so that their states fill a cache line, and at most 128 KiB. */
static inline size_t mpool_slab_bytes(size_t block_size)
{
    size_t blocks = mpool_min(64, 128 * MPOOL_KIB / block_size);
    return mpool_round_up(blocks * block_size, MPOOL_PAGE);
}

#endif
