/*
 * Two-level segregated fit over ranges of numbers, by handle. The shadow allocator adds a lookup
 * by index to it, and the heap carves pages with it.
 *
 * Each range is a ring of extents in address order, closed by a fence that counts as allocated,
 * so merging needs no bounds checks and never joins two ranges. Free extents are also listed in
 * bins: one for each size below 256, then 128 for each power of two. The hot paths are inline.
 */
#ifndef MPOOL_SHADOW_EXTENTS_H
#define MPOOL_SHADOW_EXTENTS_H

#include "util/assert.h"
#include "util/compiler.h"

#define MPOOL_SUB_BIN_BITS 7U
#define MPOOL_BIN_WORDS 128U
#define MPOOL_EXTENT_USED 0x80000000U

/* Indexes `nodes`. Node 0 is no extent; it absorbs writes that would otherwise need a branch. */
typedef uint32_t mpool_extent_id_t;

typedef struct {
    uint64_t start, count;
    mpool_extent_id_t before, after; /* neighbours in the range */
    /* Free: its bin's list. Allocated: MPOOL_EXTENT_USED with the owner's tag, and its link. */
    uint32_t prev, next;
} mpool_extent_t;

/* All zeros is an empty allocator. */
typedef struct {
    mpool_extent_t *nodes;
    mpool_extent_id_t *bins;
    uint32_t node_capacity, bin_count;
    mpool_extent_id_t spare;     /* recycled nodes, linked by `next` */
    mpool_extent_id_t untouched; /* the first node that was never used */
    uint64_t occupied_words[MPOOL_BIN_WORDS / 64];
    uint64_t occupied[MPOOL_BIN_WORDS];
} mpool_extents_t;

void mpool_extents_destroy(mpool_extents_t *extents);

/* Each of these returns 0 or false if there is no memory for metadata, and changes nothing. */
bool mpool_extents_stock_up(mpool_extents_t *extents);
bool mpool_extents_make_bins_for(mpool_extents_t *extents, uint64_t count);
mpool_extent_id_t mpool_extents_add_range(mpool_extents_t *extents, uint64_t start, uint64_t count);
bool mpool_extents_grow_range(mpool_extents_t *extents, mpool_extent_id_t fence, uint64_t extra);

/* Frees what is left in the range first. */
void mpool_extents_remove_range(mpool_extents_t *extents, mpool_extent_id_t fence);

/* Resizes in place if the extent after it allows. Call mpool_extents_prepare() first. */
bool mpool_extents_resize(mpool_extents_t *extents, mpool_extent_id_t id, uint64_t count);

/* Exact, unless more than 64 extents are within 1% of it. */
uint64_t mpool_extents_largest_free(const mpool_extents_t *extents);

/* The allocated extent of this range that holds `index`, or 0. Linear in the range's extents. */
mpool_extent_id_t mpool_extents_find_holder(const mpool_extents_t *extents, mpool_extent_id_t fence,
                                            uint64_t index);

/* The slow halves of mpool_extents_take(). */
mpool_extent_id_t mpool_extents_search(const mpool_extents_t *extents, uint64_t count,
                                       uint64_t align);
void mpool_extents_split_front(mpool_extents_t *extents, mpool_extent_id_t id, uint64_t count);

MPOOL_INLINE bool mpool_extent_is_used(const mpool_extent_t *extent)
{
    return extent->prev & MPOOL_EXTENT_USED;
}

MPOOL_INLINE unsigned mpool_extents_bin_of(uint64_t count)
{
    unsigned shift = mpool_highest_bit(count | 1U << MPOOL_SUB_BIN_BITS) - MPOOL_SUB_BIN_BITS;
    return (shift << MPOOL_SUB_BIN_BITS) + (unsigned)(count >> shift);
}

/* The first bin from `bin` on that has an extent, or 0. */
MPOOL_INLINE unsigned mpool_extents_next_bin(const mpool_extents_t *extents, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bits = extents->occupied[word] >> (bin % 64);
    if (bits)
        return bin + mpool_lowest_bit(bits);
    word++;
    uint64_t words = extents->occupied_words[word / 64] >> (word % 64);
    if (MPOOL_UNLIKELY(!words)) {
        words = word < 64 ? extents->occupied_words[1] : 0;
        word = 64;
        if (!words)
            return 0;
    }
    word += mpool_lowest_bit(words);
    return word * 64 + mpool_lowest_bit(extents->occupied[word]);
}

/* Links an extent into its bin, between two others or none. */
MPOOL_INLINE void mpool_extents_link(mpool_extents_t *extents, unsigned bin, mpool_extent_id_t prev,
                                     mpool_extent_id_t id, mpool_extent_id_t next)
{
    mpool_extent_t *nodes = extents->nodes;
    nodes[id].prev = prev;
    nodes[id].next = next;
    nodes[next].prev = id;
    extents->bins[bin] = prev | (id & -(uint32_t)(prev == 0));
    extents->occupied[bin / 64] |= UINT64_C(1) << (bin % 64);
    extents->occupied_words[bin / 4096] |= UINT64_C(1) << (bin / 64 % 64);
}

/*
 * Lists what a split left over, behind the bin's first if that lies lower. This packs the start of
 * the range. Doing the same for freed extents gains little, and costs a twentieth of the speed.
 */
MPOOL_INLINE void mpool_extents_list(mpool_extents_t *extents, mpool_extent_id_t id)
{
    mpool_extent_t *nodes = extents->nodes;
    unsigned bin = mpool_extents_bin_of(nodes[id].count);
    mpool_extent_id_t head = extents->bins[bin];
    uint32_t second = -(uint32_t)((nodes[head].start < nodes[id].start) & (head != 0));
    mpool_extents_link(extents, bin, head & second, id,
                       (nodes[head].next & second) | (head & ~second));
    nodes[head & second].next = id;
}

/* Branch-free, because whether a bin empties is as good as random. */
MPOOL_INLINE void mpool_extents_unlist_from(mpool_extents_t *extents, unsigned bin,
                                            mpool_extent_id_t prev, mpool_extent_id_t next)
{
    extents->nodes[next].prev = prev;
    extents->nodes[prev].next = next;
    extents->bins[bin & -(unsigned)(prev == 0)] = next; /* no extent is in bin 0 */
    uint64_t bits = extents->occupied[bin / 64] ^ (uint64_t)((prev | next) == 0) << (bin % 64);
    extents->occupied[bin / 64] = bits;
    extents->occupied_words[bin / 4096] ^= (uint64_t)(bits == 0) << (bin / 64 % 64);
}

MPOOL_INLINE void mpool_extents_unlist(mpool_extents_t *extents, mpool_extent_id_t id)
{
    const mpool_extent_t *extent = &extents->nodes[id];
    mpool_extents_unlist_from(extents, mpool_extents_bin_of(extent->count), extent->prev,
                              extent->next);
}

/* Makes sure of the two nodes that any one operation may need. */
MPOOL_INLINE bool mpool_extents_prepare(mpool_extents_t *extents)
{
    return MPOOL_LIKELY(extents->untouched + 2 <= extents->node_capacity) ||
           mpool_extents_stock_up(extents);
}

MPOOL_INLINE mpool_extent_id_t mpool_extents_new_node(mpool_extents_t *extents)
{
    mpool_extent_id_t id = extents->spare;
    MPOOL_ASSERT(id || extents->untouched < extents->node_capacity);
    if (MPOOL_UNLIKELY(!id))
        return extents->untouched++;
    extents->spare = extents->nodes[id].next;
    return id;
}

/* Takes a node out of its ring and recycles it. */
MPOOL_INLINE void mpool_extents_drop_node(mpool_extents_t *extents, mpool_extent_id_t id)
{
    mpool_extent_t *nodes = extents->nodes;
    nodes[nodes[id].before].after = nodes[id].after;
    nodes[nodes[id].after].before = nodes[id].before;
    nodes[id].next = extents->spare;
    extents->spare = id;
}

/* Cuts an unlisted extent down to `count`, and returns the rest as a new, unlisted one. */
MPOOL_INLINE mpool_extent_id_t mpool_extents_split(mpool_extents_t *extents, mpool_extent_id_t id,
                                                   uint64_t count)
{
    mpool_extent_t *nodes = extents->nodes;
    MPOOL_ASSERT(count > 0 && count < nodes[id].count);
    mpool_extent_id_t rest = mpool_extents_new_node(extents);
    mpool_extent_id_t after = nodes[id].after;
    nodes[rest].start = nodes[id].start + count;
    nodes[rest].count = nodes[id].count - count;
    nodes[rest].before = id;
    nodes[rest].after = after;
    nodes[after].before = rest;
    nodes[id].after = rest;
    nodes[id].count = count;
    return rest;
}

/* Allocates, or returns 0 if nothing fits. Call mpool_extents_prepare() first. */
MPOOL_INLINE mpool_extent_id_t mpool_extents_take(mpool_extents_t *extents, uint64_t count,
                                                  uint64_t align)
{
    mpool_extent_t *nodes = extents->nodes;
    unsigned bin = mpool_extents_next_bin(extents, mpool_extents_bin_of(count));
    if (MPOOL_UNLIKELY(!bin))
        return 0;
    mpool_extent_id_t id = extents->bins[bin];
    if (MPOOL_LIKELY(nodes[id].count >= count && (nodes[id].start & (align - 1)) == 0)) {
        mpool_extents_unlist_from(extents, bin, 0, nodes[id].next);
    } else {
        id = mpool_extents_search(extents, count, align);
        if (!id)
            return 0;
        mpool_extents_unlist(extents, id);
        uint64_t padding = -nodes[id].start & (align - 1);
        if (padding)
            mpool_extents_split_front(extents, id, padding);
    }
    if (nodes[id].count != count)
        mpool_extents_list(extents, mpool_extents_split(extents, id, count));
    nodes[id].prev = MPOOL_EXTENT_USED;
    return id;
}

/* Allocates exactly this part of a free extent. Call mpool_extents_prepare() first. */
MPOOL_INLINE void mpool_extents_take_part(mpool_extents_t *extents, mpool_extent_id_t id,
                                          uint64_t start, uint64_t count)
{
    mpool_extent_t *extent = &extents->nodes[id];
    mpool_extents_unlist(extents, id);
    if (start > extent->start)
        mpool_extents_split_front(extents, id, start - extent->start);
    if (extent->count > count)
        mpool_extents_list(extents, mpool_extents_split(extents, id, count));
    extent->prev = MPOOL_EXTENT_USED;
}

/* Frees, and merges with free neighbours at once. It needs no memory. */
MPOOL_INLINE void mpool_extents_give(mpool_extents_t *extents, mpool_extent_id_t id)
{
    mpool_extent_t *nodes = extents->nodes;
    mpool_extent_id_t before = nodes[id].before;
    mpool_extent_id_t after = nodes[id].after;
    MPOOL_ASSERT(nodes[before].after == id && nodes[after].before == id);
    bool merge_before = !mpool_extent_is_used(&nodes[before]);
    bool merge_after = !mpool_extent_is_used(&nodes[after]);
    if (merge_before) {
        mpool_extents_unlist(extents, before);
        nodes[id].start = nodes[before].start;
        nodes[id].count += nodes[before].count;
        mpool_extents_drop_node(extents, before);
    }
    if (merge_after) {
        mpool_extents_unlist(extents, after);
        nodes[id].count += nodes[after].count;
        mpool_extents_drop_node(extents, after);
    }
    unsigned bin = mpool_extents_bin_of(nodes[id].count);
    mpool_extents_link(extents, bin, 0, id, extents->bins[bin]);
}

#endif
