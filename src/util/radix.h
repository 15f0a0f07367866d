/*
 * A map from ranges of keys to pointers, painted like a page table: an entry holds the value of
 * all its keys, or a finer node. One writer at a time, and readers without a lock.
 *
 * Nodes are recycled but not freed, so a reader can always follow a pointer. It may then get a
 * value from elsewhere: it checks the value, or checks that `recycled` has not changed.
 */
#ifndef MPOOL_UTIL_RADIX_H
#define MPOOL_UTIL_RADIX_H

#include "util/compiler.h"

#define MPOOL_RADIX_BITS 8U
#define MPOOL_RADIX_ENTRIES (1U << MPOOL_RADIX_BITS)
#define MPOOL_RADIX_NODE 1U

/* The root's shift and size in a tree of the 4 KiB pages of a 57-bit address space. */
#define MPOOL_RADIX_PAGE_BITS 12U
#define MPOOL_RADIX_PAGE_SHIFT 32U
#define MPOOL_RADIX_PAGE_ROOTS ((size_t)1 << 13)

typedef _Atomic uintptr_t mpool_radix_entry_t;

typedef struct mpool_radix_node {
    mpool_radix_entry_t entries[MPOOL_RADIX_ENTRIES];
    struct mpool_radix_node *next_spare, *next_made;
} mpool_radix_node_t;

/* The owner sets the first two, to a zeroed root, and zeroes the rest. */
typedef struct {
    mpool_radix_entry_t *root;
    unsigned root_shift; /* a multiple of MPOOL_RADIX_BITS */
    unsigned spare_count;
    unsigned promised; /* later paintings whose nodes are kept back */
    atomic_ulong recycled;
    mpool_radix_node_t *spare, *made;
} mpool_radix_t;

/* Takes the root and a constant shift, so that the walk unrolls. The key must be in range. */
MPOOL_INLINE void *mpool_radix_get(mpool_radix_entry_t *root, unsigned root_shift, uintptr_t key)
{
    uintptr_t entry = MPOOL_ACQUIRE(root[key >> root_shift]);
#pragma GCC unroll 8
    for (unsigned shift = root_shift; shift > 0; shift -= MPOOL_RADIX_BITS) {
        if (!(entry & MPOOL_RADIX_NODE))
            return (void *)entry;
        mpool_radix_node_t *node = (mpool_radix_node_t *)(entry - MPOOL_RADIX_NODE);
        entry = MPOOL_ACQUIRE(node->entries[(uint8_t)(key >> (shift - MPOOL_RADIX_BITS))]);
    }
    return entry & MPOOL_RADIX_NODE ? NULL : (void *)entry;
}

/* In a tree of pages; any address is safe. */
MPOOL_INLINE void *mpool_radix_get_page(mpool_radix_entry_t *root, uintptr_t address)
{
    uintptr_t last_page = (MPOOL_RADIX_PAGE_ROOTS << MPOOL_RADIX_PAGE_SHIFT) - 1;
    return mpool_radix_get(root, MPOOL_RADIX_PAGE_SHIFT,
                           address >> MPOOL_RADIX_PAGE_BITS & last_page);
}

/* Makes sure of the nodes for one painting. Painting over all of one value's range needs none. */
bool mpool_radix_prepare(mpool_radix_t *tree);

/* Ranges are inclusive. */
void mpool_radix_paint(mpool_radix_t *tree, uintptr_t first, uintptr_t last, void *value);

/* Finds the first value in the range that is not `usual`. */
bool mpool_radix_find_other(mpool_radix_t *tree, uintptr_t first, uintptr_t last, const void *usual,
                            void **other);

/* Frees the nodes, not the root. */
void mpool_radix_destroy(mpool_radix_t *tree);

#endif
