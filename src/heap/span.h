/* A span is a run of pages that holds one block, or a slab of equal ones. */
#ifndef MPOOL_HEAP_SPAN_H
#define MPOOL_HEAP_SPAN_H

#include "heap/size_class.h"
#include "shadow/extents.h"
#include "util/list.h"

#include <mpool/mpool.h>

/*
 * Each block has a state, which is 0 while it is free or cached. Otherwise it has the low bits of
 * the block's address, so that one comparison tells a live block from any other pointer, and in the
 * four bits that alignment leaves, a code: 1 + log2 of the alignment, or one of these.
 */
#define MPOOL_STATE_CODE 0xfU
#define MPOOL_STATE_BEYOND_A_PAGE 14U /* the span has its alignment */
#define MPOOL_STATE_LENT 15U          /* the top four bits have the code that it had before */

typedef _Atomic uint16_t mpool_state_t;

/*
 * Written under the heap's lock, and read without it by whoever holds one of its blocks. Records
 * stay spans as long as their heap lives, so a stale pointer finds a span that doesn't hold it.
 */
typedef struct {
    char *start;
    uint64_t inverse; /* of the odd part of the block size, modulo 2^64 */
    mpool_t *pool;
    uint16_t blocks, size_class;
    uint8_t twos;        /* the block size's trailing zero bits */
    uint8_t state_shift; /* a block's offset, shifted by this, is its place in `states` */
    uint8_t align_shift;
    mpool_extent_id_t extent;
    size_t size; /* of one block */
    struct mpool_heap_segment *segment;
    mpool_state_t states[];
} mpool_span_t;

/* Lies in the cache line before the span of a slab. */
typedef struct {
    mpool_list_t link; /* among the slabs of its class that have free blocks */
    uint64_t free[MPOOL_SLAB_MOST_BLOCKS / 64];
    unsigned free_count;
    unsigned fresh_from; /* the first block from which on nothing was ever written */
} mpool_slab_t;

/* Pages by number; empty unless `start` is below `end`. */
typedef struct {
    uint64_t start, end;
} mpool_run_t;

/* A block that the heap has given out, to a thread cache or to the user. */
typedef struct {
    void *address;
    mpool_state_t *state;
} mpool_block_t;

static inline const mpool_span_t *mpool_span_of_single(const mpool_block_t *block)
{
    return MPOOL_CONTAINER_OF(block->state, mpool_span_t, states);
}

/* Whether a large block that `has` so many bytes is close enough to serve `size`. */
static inline bool mpool_large_block_fits(size_t has, size_t size)
{
    return has >= size && has - size < mpool_max(MPOOL_PAGE, size / 64);
}

/*
 * The index of the block that starts at `address`; at least `blocks` if none does. The product is
 * an exact quotient for a multiple of the size, and lands beyond all quotients for anything else.
 */
MPOOL_INLINE uint64_t mpool_span_index(const mpool_span_t *span, const void *address)
{
    uint64_t product = ((uintptr_t)address - (uintptr_t)span->start) * span->inverse;
    return product >> (span->twos & 63) | product << (-span->twos & 63);
}

MPOOL_INLINE mpool_state_t *mpool_span_state_at(mpool_span_t *span, size_t offset)
{
    return &span->states[offset >> span->state_shift];
}

/* NULL unless a block starts at `address`. */
static inline mpool_state_t *mpool_span_state(mpool_span_t *span, const void *address)
{
    return mpool_span_index(span, address) < span->blocks
               ? mpool_span_state_at(span, (size_t)((const char *)address - span->start))
               : NULL;
}

/* For an alignment of at most a page. Only such a block may go back into a cache. */
MPOOL_INLINE uint16_t mpool_plain_state(const void *address, size_t align)
{
    return (uint16_t)((uintptr_t)address + mpool_lowest_bit(align) + 1);
}

/* Whether `address`, a multiple of 16, is that of a live block with such a state. */
MPOOL_INLINE bool mpool_state_is_plain(uint16_t state, const void *address)
{
    return (uint16_t)(state - (uintptr_t)address - 1) <= MPOOL_PAGE_SHIFT;
}

static inline uint16_t mpool_state_for(const void *address, size_t align, bool lent)
{
    unsigned code = (unsigned)mpool_min(mpool_lowest_bit(align) + 1, MPOOL_STATE_BEYOND_A_PAGE);
    return (uint16_t)(lent ? code << 12 | MPOOL_STATE_LENT : (uintptr_t)address | code);
}

static inline bool mpool_state_is_lent(uint16_t state)
{
    return (state & MPOOL_STATE_CODE) == MPOOL_STATE_LENT;
}

static inline size_t mpool_state_align(const mpool_span_t *span, uint16_t state)
{
    unsigned code = mpool_state_is_lent(state) ? state >> 12 : state & MPOOL_STATE_CODE;
    unsigned shift = code == MPOOL_STATE_BEYOND_A_PAGE ? span->align_shift : code - 1;
    return (size_t)1 << mpool_max(shift, 4);
}

#endif
