/* A span is a run of pages that holds one block, or a slab of equal ones. */
#ifndef MPOOL_HEAP_SPAN_H
#define MPOOL_HEAP_SPAN_H

#include "heap/size_class.h"
#include "shadow/extents.h"
#include "util/list.h"

#include <mpool/mpool.h>

/*
 * Each block has a state byte, which is 0 while it is free or cached. An odd state is a live block
 * that may go back into a cache, and is its alignment mask, shifted. An even one has log2 of the
 * alignment, for a block that is aligned beyond a page, or lent.
 */
#define MPOOL_STATE_PLAIN 0x01U
#define MPOOL_STATE_LENT 0x80U

typedef _Atomic uint8_t mpool_state_t;

/*
 * Written under the heap's lock, and read without it by whoever holds one of its blocks. Records
 * stay spans as long as their heap lives, so a stale pointer finds a span that doesn't hold it.
 */
typedef struct {
    char *start;
    uint64_t inverse; /* of the odd part of the block size, modulo 2^64 */
    mpool_t *pool;
    uint32_t near_slot; /* of the caches that mpool_free() may use at once, or 0 */
    uint32_t blocks;
    uint16_t size_class;
    uint8_t twos; /* the block size's trailing zero bits */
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

/*
 * The index of the block that starts at `address`; at least `blocks` if none does. The product is
 * an exact quotient for a multiple of the size, and lands beyond all quotients for anything else.
 */
MPOOL_INLINE uint64_t mpool_span_index(const mpool_span_t *span, const void *address)
{
    uint64_t product = ((uintptr_t)address - (uintptr_t)span->start) * span->inverse;
    return product >> (span->twos & 63) | product << (-span->twos & 63);
}

static inline mpool_state_t *mpool_span_state(mpool_span_t *span, const void *address)
{
    uint64_t index = mpool_span_index(span, address);
    return index < span->blocks ? &span->states[index] : NULL;
}

MPOOL_INLINE uint8_t mpool_plain_state(size_t align_mask)
{
    return (uint8_t)((align_mask | 15) >> 3);
}

static inline uint8_t mpool_state_for(size_t align, bool lent)
{
    return align <= MPOOL_PAGE && !lent
               ? mpool_plain_state(align - 1)
               : (uint8_t)(mpool_lowest_bit(align) << 1 | (lent ? MPOOL_STATE_LENT : 0));
}

static inline bool mpool_state_is_lent(uint8_t state)
{
    return (state & (MPOOL_STATE_PLAIN | MPOOL_STATE_LENT)) == MPOOL_STATE_LENT;
}

/* A plain state can't tell 2048 from 4096, so this errs on the stricter side. */
static inline size_t mpool_state_align(uint8_t state)
{
    if (!(state & MPOOL_STATE_PLAIN))
        return (size_t)1 << ((state & ~MPOOL_STATE_LENT) >> 1);
    return state == UINT8_MAX ? MPOOL_PAGE : ((size_t)state + 1) << 3;
}

#endif
