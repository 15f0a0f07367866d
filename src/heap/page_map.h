/*
 * From an address to its span, in two loads and no lock. It has every page of a slab, but only
 * the first of a single block, so large blocks cost no more than small ones.
 */
#ifndef MPOOL_HEAP_PAGE_MAP_H
#define MPOOL_HEAP_PAGE_MAP_H

#include "heap/span.h"

#define MPOOL_PAGE_MAP_LEVEL_BITS 18U
#define MPOOL_PAGE_MAP_ENTRIES ((size_t)1 << MPOOL_PAGE_MAP_LEVEL_BITS)
#define MPOOL_PAGE_MAP_ADDRESS_BITS (MPOOL_PAGE_SHIFT + 2 * MPOOL_PAGE_MAP_LEVEL_BITS)

typedef _Atomic(mpool_span_t *) mpool_page_entry_t;

extern MPOOL_HIDDEN _Atomic(mpool_page_entry_t *) mpool_page_map[MPOOL_PAGE_MAP_ENTRIES];

MPOOL_INLINE size_t mpool_page_map_index(const void *address, unsigned level)
{
    return (uintptr_t)address >> (MPOOL_PAGE_SHIFT + level * MPOOL_PAGE_MAP_LEVEL_BITS) &
           (MPOOL_PAGE_MAP_ENTRIES - 1);
}

/* Ignores the top bits of the address; mpool_span_state() catches those. */
MPOOL_INLINE mpool_span_t *mpool_page_map_get(const void *address)
{
    mpool_page_entry_t *leaf = MPOOL_ACQUIRE(mpool_page_map[mpool_page_map_index(address, 1)]);
    return MPOOL_LIKELY(leaf) ? MPOOL_ACQUIRE(leaf[mpool_page_map_index(address, 0)]) : NULL;
}

/* Maps the leaf for this address; it stays for good, and only its touched pages cost memory. */
bool mpool_page_map_add_leaf(const void *address);

static inline bool mpool_page_map_prepare(const void *address)
{
    return MPOOL_ACQUIRE(mpool_page_map[mpool_page_map_index(address, 1)]) ||
           mpool_page_map_add_leaf(address);
}

/* A leaf for an address that isn't known yet, or NULL; the second call then can't fail. */
mpool_page_entry_t *mpool_page_map_reserve(void);
void mpool_page_map_use_reserved(const void *address, mpool_page_entry_t *leaf);

static inline void mpool_page_map_set(const char *start, size_t pages, mpool_span_t *span)
{
    for (const char *page = start; pages > 0; pages--, page += MPOOL_PAGE) {
        mpool_page_entry_t *leaf = MPOOL_ACQUIRE(mpool_page_map[mpool_page_map_index(page, 1)]);
        MPOOL_RELEASE(leaf[mpool_page_map_index(page, 0)], span);
    }
}

#endif
