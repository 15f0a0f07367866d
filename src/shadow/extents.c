#include "shadow/extents.h"

#include "util/metadata.h"

#define FIRST_NODES 32U
#define MOST_NODES MPOOL_EXTENT_USED

void mpool_extents_destroy(mpool_extents_t *extents)
{
    mpool_metadata_free(extents->nodes);
    mpool_metadata_free(extents->bins);
}

bool mpool_extents_stock_up(mpool_extents_t *extents)
{
    if (extents->spare && extents->nodes[extents->spare].next)
        return true;
    if (extents->node_capacity == MOST_NODES)
        return false;
    uint32_t capacity = extents->node_capacity ? 2 * extents->node_capacity : FIRST_NODES;
    mpool_extent_t *nodes = mpool_metadata_grow(
        extents->nodes, extents->node_capacity * sizeof *nodes, capacity * sizeof *nodes);
    if (!nodes)
        return false;
    extents->nodes = nodes;
    extents->node_capacity = capacity;
    extents->untouched += extents->untouched == 0;
    return true;
}

bool mpool_extents_make_bins_for(mpool_extents_t *extents, uint64_t count)
{
    uint32_t bin_count = mpool_extents_bin_of(count) + 1;
    if (bin_count <= extents->bin_count)
        return true;
    mpool_extent_id_t *bins = mpool_metadata_grow(extents->bins, extents->bin_count * sizeof *bins,
                                                  bin_count * sizeof *bins);
    if (!bins)
        return false;
    extents->bins = bins;
    extents->bin_count = bin_count;
    return true;
}

/* A fence starts where its range ends, and the range starts at the extent after it. */
static void append_free(mpool_extents_t *extents, mpool_extent_id_t fence, uint64_t count)
{
    mpool_extent_t *nodes = extents->nodes;
    mpool_extent_id_t id = mpool_extents_new_node(extents);
    nodes[id] = (mpool_extent_t){
        .start = nodes[fence].start, .count = count, .before = nodes[fence].before, .after = fence};
    nodes[nodes[fence].before].after = id;
    nodes[fence].before = id;
    nodes[fence].start += count;
    mpool_extents_give(extents, id);
}

mpool_extent_id_t mpool_extents_add_range(mpool_extents_t *extents, uint64_t start, uint64_t count)
{
    if (!mpool_extents_prepare(extents) || !mpool_extents_make_bins_for(extents, count))
        return 0;
    mpool_extent_id_t fence = mpool_extents_new_node(extents);
    extents->nodes[fence] = (mpool_extent_t){
        .start = start, .before = fence, .after = fence, .prev = MPOOL_EXTENT_USED};
    append_free(extents, fence, count);
    return fence;
}

bool mpool_extents_grow_range(mpool_extents_t *extents, mpool_extent_id_t fence, uint64_t extra)
{
    const mpool_extent_t *end = &extents->nodes[fence];
    uint64_t count = end->start - extents->nodes[end->after].start + extra;
    if (!mpool_extents_prepare(extents) || !mpool_extents_make_bins_for(extents, count))
        return false;
    append_free(extents, fence, extra);
    return true;
}

void mpool_extents_remove_range(mpool_extents_t *extents, mpool_extent_id_t fence)
{
    for (mpool_extent_id_t id; (id = extents->nodes[fence].after) != fence;) {
        if (!mpool_extent_is_used(&extents->nodes[id]))
            mpool_extents_unlist(extents, id);
        mpool_extents_drop_node(extents, id);
    }
    mpool_extents_drop_node(extents, fence);
}

bool mpool_extents_resize(mpool_extents_t *extents, mpool_extent_id_t id, uint64_t count)
{
    mpool_extent_t *nodes = extents->nodes;
    if (count > nodes[id].count) {
        mpool_extent_id_t after = nodes[id].after;
        if (mpool_extent_is_used(&nodes[after]) || nodes[after].count < count - nodes[id].count)
            return false;
        mpool_extents_unlist(extents, after);
        nodes[id].count += nodes[after].count;
        mpool_extents_drop_node(extents, after);
    }
    if (count < nodes[id].count)
        mpool_extents_give(extents, mpool_extents_split(extents, id, count));
    return true;
}

uint64_t mpool_extents_largest_free(const mpool_extents_t *extents)
{
    unsigned word = MPOOL_BIN_WORDS;
    while (word > 0 && !extents->occupied[word - 1])
        word--;
    if (word == 0)
        return 0;
    unsigned bin = (word - 1) * 64 + mpool_highest_bit(extents->occupied[word - 1]);
    uint64_t largest = 0;
    for (mpool_extent_id_t id = extents->bins[bin], left = 64; id && left--;
         id = extents->nodes[id].next)
        largest = mpool_max(largest, extents->nodes[id].count);
    return largest;
}

mpool_extent_id_t mpool_extents_find_holder(const mpool_extents_t *extents, mpool_extent_id_t fence,
                                            uint64_t index)
{
    const mpool_extent_t *nodes = extents->nodes;
    for (mpool_extent_id_t id = nodes[fence].after; id != fence; id = nodes[id].after) {
        if (index - nodes[id].start < nodes[id].count)
            return mpool_extent_is_used(&nodes[id]) ? id : 0;
    }
    return 0;
}

static bool fits(const mpool_extent_t *extent, uint64_t count, uint64_t align)
{
    return extent->count >= count && extent->count - count >= (-extent->start & (align - 1));
}

/* Tries at most `tries` free extents, the smallest first. */
static mpool_extent_id_t scan(const mpool_extents_t *extents, uint64_t count, uint64_t align,
                              uint32_t tries)
{
    unsigned bin = mpool_extents_next_bin(extents, mpool_extents_bin_of(count));
    for (; bin; bin = mpool_extents_next_bin(extents, bin + 1)) {
        for (mpool_extent_id_t id = extents->bins[bin]; id; id = extents->nodes[id].next) {
            if (fits(&extents->nodes[id], count, align))
                return id;
            if (--tries == 0)
                return 0;
        }
    }
    return 0;
}

/* A few near fits, then a bin where anything fits, and only then every extent that might. */
mpool_extent_id_t mpool_extents_search(const mpool_extents_t *extents, uint64_t count,
                                       uint64_t align)
{
    mpool_extent_id_t id = scan(extents, count, align, 4);
    if (id)
        return id;
    if (count <= UINT64_MAX - align) {
        unsigned bin = mpool_extents_next_bin(extents, mpool_extents_bin_of(count + align - 2) + 1);
        if (bin)
            return extents->bins[bin];
    }
    return scan(extents, count, align, UINT32_MAX);
}

void mpool_extents_split_front(mpool_extents_t *extents, mpool_extent_id_t id, uint64_t count)
{
    mpool_extent_t *nodes = extents->nodes;
    mpool_extent_id_t front = mpool_extents_new_node(extents);
    nodes[front] = (mpool_extent_t){
        .start = nodes[id].start, .count = count, .before = nodes[id].before, .after = id};
    nodes[nodes[id].before].after = front;
    nodes[id].before = front;
    nodes[id].start += count;
    nodes[id].count -= count;
    mpool_extents_list(extents, front);
}
