/* The shadow allocator: extents, and a chained hash from a block's index to its extent. */
#include "shadow/extents.h"
#include "shadow/shadow_internal.h"
#include "util/error.h"

#include <inttypes.h>

#define FIRST_BUCKET_BITS 10U
/* Sparse, so that most chains are one long and their walk is predictable. */
#define BUCKETS_PER_BLOCK 4U

/* With this many blocks, an extent's neighbours are rarely in the CPU's caches. */
#define MANY_BLOCKS 32768U

/* The tag of an allocated extent. */
#define TAG_ALIGN_BITS 0x3fU
#define TAG_MARKED 0x40U

struct mpool_shadow {
    mpool_extent_id_t *buckets;
    unsigned bucket_shift;
    mpool_extent_id_t fence;
    /* The last block freed among many, or 0. It is merged later, once its neighbours are fetched.
     */
    mpool_extent_id_t unmerged;
    uint64_t blocks, block_limit;
    mpool_extents_t extents;
};

static size_t bucket_count(const mpool_shadow_t *shadow)
{
    return shadow->block_limit * BUCKETS_PER_BLOCK;
}

MPOOL_INLINE mpool_extent_id_t *bucket_of(const mpool_shadow_t *shadow, uint64_t index)
{
    return &shadow->buckets[index * UINT64_C(0x9e3779b97f4a7c15) >> shadow->bucket_shift];
}

/* The link that holds the block at `index`, or the 0 that ends its chain. */
MPOOL_INLINE mpool_extent_id_t *link_to(const mpool_shadow_t *shadow, uint64_t index)
{
    mpool_extent_t *nodes = shadow->extents.nodes;
    mpool_extent_id_t *link = bucket_of(shadow, index);
    while (MPOOL_UNLIKELY(*link && nodes[*link].start != index))
        link = &nodes[*link].next;
    return link;
}

MPOOL_INLINE void add_to_hash(mpool_shadow_t *shadow, mpool_extent_id_t id)
{
    mpool_extent_t *block = &shadow->extents.nodes[id];
    mpool_extent_id_t *bucket = bucket_of(shadow, block->start);
    block->next = *bucket;
    *bucket = id;
}

static MPOOL_NOINLINE bool finish_free(mpool_shadow_t *shadow)
{
    mpool_extent_id_t id = shadow->unmerged;
    shadow->unmerged = 0;
    if (id)
        mpool_extents_give(&shadow->extents, id);
    return id != 0;
}

MPOOL_INLINE mpool_status_t free_among_many(mpool_shadow_t *shadow, mpool_extent_id_t id)
{
    const mpool_extent_t *nodes = shadow->extents.nodes;
    __builtin_prefetch(&nodes[nodes[id].before], 1);
    __builtin_prefetch(&nodes[nodes[id].after], 1);
    mpool_extent_id_t earlier = shadow->unmerged;
    shadow->unmerged = id;
    if (earlier)
        mpool_extents_give(&shadow->extents, earlier);
    if (shadow->blocks < MANY_BLOCKS)
        finish_free(shadow);
    return MPOOL_OK;
}

static bool is_free(const mpool_shadow_t *shadow, mpool_extent_id_t id)
{
    return id == shadow->unmerged || !mpool_extent_is_used(&shadow->extents.nodes[id]);
}

/* The length of the free run from `*id` on, which it moves past that run. */
static uint64_t free_run(const mpool_shadow_t *shadow, mpool_extent_id_t *id)
{
    uint64_t count = 0;
    for (; is_free(shadow, *id); *id = shadow->extents.nodes[*id].after)
        count += shadow->extents.nodes[*id].count;
    return count;
}

static MPOOL_NOINLINE bool rehash(mpool_shadow_t *shadow, unsigned bucket_bits)
{
    mpool_extent_id_t *buckets = mpool_metadata_alloc(sizeof *buckets << bucket_bits);
    if (!buckets)
        return false;
    mpool_extent_id_t *old_buckets = shadow->buckets;
    size_t old_count = bucket_count(shadow);
    shadow->buckets = buckets;
    shadow->bucket_shift = 64 - bucket_bits;
    shadow->block_limit = (UINT64_C(1) << bucket_bits) / BUCKETS_PER_BLOCK;
    for (size_t i = 0; i < old_count; i++) {
        for (mpool_extent_id_t id = old_buckets[i], next = 0; id; id = next) {
            next = shadow->extents.nodes[id].next;
            add_to_hash(shadow, id);
        }
    }
    mpool_metadata_free(old_buckets);
    return true;
}

static MPOOL_NOINLINE mpool_status_t fail_null(void)
{
    return MPOOL_FAIL(MPOOL_ERR_INVALID, "a shadow allocator call was given a NULL pointer");
}

static MPOOL_NOINLINE mpool_status_t fail_count(void)
{
    return MPOOL_FAIL(MPOOL_ERR_INVALID, "the count is 0; it must be at least 1");
}

static MPOOL_NOINLINE mpool_status_t fail_index(uint64_t index)
{
    return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,
                      "no block starts at index %" PRIu64
                      ": it is freed already, inside a block or out of range",
                      index);
}

static MPOOL_NOINLINE mpool_status_t fail_full(const mpool_shadow_t *shadow, uint64_t count,
                                               uint64_t align)
{
    return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                      "no room for %" PRIu64 " units aligned to %" PRIu64 ": %" PRIu64
                      " blocks are live and the largest free run is %" PRIu64
                      " units; free some or call mpool_shadow_grow",
                      count, align, shadow->blocks, mpool_shadow_largest_free(shadow));
}

mpool_status_t mpool_shadow_create_at(uint64_t first, uint64_t count, mpool_shadow_t **shadow)
{
    if (!shadow)
        return fail_null();
    if (count == 0)
        return fail_count();
    mpool_shadow_t *made = mpool_metadata_alloc(sizeof *made);
    if (!made)
        return MPOOL_FAIL_METADATA();
    made->fence = mpool_extents_add_range(&made->extents, first, count);
    if (!made->fence || !rehash(made, FIRST_BUCKET_BITS)) {
        mpool_shadow_destroy(made);
        return MPOOL_FAIL_METADATA();
    }
    *shadow = made;
    return MPOOL_OK;
}

mpool_status_t mpool_shadow_create(uint64_t count, mpool_shadow_t **shadow)
{
    return mpool_shadow_create_at(0, count, shadow);
}

uint64_t mpool_shadow_destroy(mpool_shadow_t *shadow)
{
    if (!shadow)
        return 0;
    uint64_t leaked = shadow->blocks;
    mpool_metadata_free(shadow->buckets);
    mpool_extents_destroy(&shadow->extents);
    mpool_metadata_free(shadow);
    return leaked;
}

/* NOLINTBEGIN(misc-no-recursion): the second attempt has nothing left to merge */
static MPOOL_NOINLINE mpool_status_t merge_or_fail(mpool_shadow_t *shadow, uint64_t count,
                                                   uint64_t align, uint64_t *index)
{
    return finish_free(shadow) ? mpool_shadow_alloc(shadow, count, align, index)
                               : fail_full(shadow, count, align);
}

mpool_status_t mpool_shadow_alloc(mpool_shadow_t *shadow, uint64_t count, uint64_t align,
                                  uint64_t *index)
{
    align += align == 0;
    if (MPOOL_UNLIKELY(!shadow || !index))
        return fail_null();
    if (MPOOL_UNLIKELY(count == 0))
        return fail_count();
    if (MPOOL_UNLIKELY(align & (align - 1)))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "alignment %" PRIu64 " is not a power of two", align);
    if (MPOOL_UNLIKELY(shadow->blocks == shadow->block_limit) &&
        !rehash(shadow, 64 - shadow->bucket_shift + 1))
        return MPOOL_FAIL_METADATA();
    if (!mpool_extents_prepare(&shadow->extents))
        return MPOOL_FAIL_METADATA();

    mpool_extent_id_t id = mpool_extents_take(&shadow->extents, count, align);
    if (MPOOL_UNLIKELY(!id))
        return merge_or_fail(shadow, count, align, index);
    mpool_extent_t *block = &shadow->extents.nodes[id];
    block->prev |= mpool_lowest_bit(align);
    *index = block->start;
    add_to_hash(shadow, id);
    shadow->blocks++;
    return MPOOL_OK;
}
/* NOLINTEND(misc-no-recursion) */

static uint64_t align_of(const mpool_extent_t *block)
{
    return UINT64_C(1) << (block->prev & TAG_ALIGN_BITS);
}

mpool_status_t mpool_shadow_realloc(mpool_shadow_t *shadow, uint64_t count, uint64_t old_index,
                                    uint64_t *index, bool *in_place)
{
    if (!shadow || !index || !in_place)
        return fail_null();
    if (count == 0)
        return fail_count();
    mpool_extent_id_t id = *link_to(shadow, old_index);
    if (!id)
        return fail_index(old_index);
    if (!mpool_extents_prepare(&shadow->extents))
        return MPOOL_FAIL_METADATA();
    if (mpool_shadow_resize(shadow, old_index, count)) {
        *index = old_index;
        *in_place = true;
        return MPOOL_OK;
    }
    mpool_status_t status =
        mpool_shadow_alloc(shadow, count, align_of(&shadow->extents.nodes[id]), index);
    if (status == MPOOL_OK)
        *in_place = false;
    return status;
}

mpool_status_t mpool_shadow_free(mpool_shadow_t *shadow, uint64_t index)
{
    if (MPOOL_UNLIKELY(!shadow))
        return fail_null();
    mpool_extent_id_t *link = link_to(shadow, index);
    mpool_extent_id_t id = *link;
    if (MPOOL_UNLIKELY(!id))
        return fail_index(index);
    *link = shadow->extents.nodes[id].next;
    shadow->blocks--;
    if (MPOOL_UNLIKELY(shadow->blocks >= MANY_BLOCKS || shadow->unmerged))
        return free_among_many(shadow, id);
    mpool_extents_give(&shadow->extents, id);
    return MPOOL_OK;
}

uint64_t mpool_shadow_size(const mpool_shadow_t *shadow, uint64_t index)
{
    mpool_shadow_block_t block;
    return shadow && mpool_shadow_inspect(shadow, index, &block) ? block.count : 0;
}

mpool_status_t mpool_shadow_grow(mpool_shadow_t *shadow, uint64_t extra)
{
    if (!shadow)
        return fail_null();
    if (extra == 0)
        return fail_count();
    if (extra > UINT64_MAX - shadow->extents.nodes[shadow->fence].start)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "%" PRIu64 " more units would pass 2^64 - 1", extra);
    return mpool_extents_grow_range(&shadow->extents, shadow->fence, extra) ? MPOOL_OK
                                                                            : MPOOL_FAIL_METADATA();
}

mpool_status_t mpool_shadow_walk(const mpool_shadow_t *shadow, mpool_shadow_visit_fn visit,
                                 void *arg)
{
    if (!shadow || !visit)
        return fail_null();
    const mpool_extent_t *nodes = shadow->extents.nodes;
    mpool_extent_id_t id = nodes[shadow->fence].after;
    for (bool goes_on = true; goes_on && id != shadow->fence;) {
        const mpool_extent_t *extent = &nodes[id];
        uint64_t free = free_run(shadow, &id);
        goes_on = visit(extent->start, free ? free : extent->count, !free, arg);
        id = free ? id : extent->after;
    }
    return MPOOL_OK;
}

bool mpool_shadow_inspect(const mpool_shadow_t *shadow, uint64_t index, mpool_shadow_block_t *block)
{
    mpool_extent_id_t id = *link_to(shadow, index);
    if (!id)
        return false;
    const mpool_extent_t *found = &shadow->extents.nodes[id];
    *block = (mpool_shadow_block_t){found->count, align_of(found), found->prev & TAG_MARKED};
    return true;
}

bool mpool_shadow_resize(mpool_shadow_t *shadow, uint64_t index, uint64_t count)
{
    finish_free(shadow);
    return mpool_extents_prepare(&shadow->extents) &&
           mpool_extents_resize(&shadow->extents, *link_to(shadow, index), count);
}

void mpool_shadow_mark(mpool_shadow_t *shadow, uint64_t index, bool marked)
{
    mpool_extent_t *block = &shadow->extents.nodes[*link_to(shadow, index)];
    block->prev = (block->prev & ~TAG_MARKED) | (marked ? TAG_MARKED : 0);
}

bool mpool_shadow_find_holder(const mpool_shadow_t *shadow, uint64_t index, uint64_t *start)
{
    mpool_extent_id_t id = *link_to(shadow, index);
    if (!id)
        id = mpool_extents_find_holder(&shadow->extents, shadow->fence, index);
    if (!id || id == shadow->unmerged)
        return false;
    *start = shadow->extents.nodes[id].start;
    return true;
}

uint64_t mpool_shadow_largest_free(const mpool_shadow_t *shadow)
{
    uint64_t largest = mpool_extents_largest_free(&shadow->extents);
    if (!shadow->unmerged)
        return largest;
    mpool_extent_id_t before = shadow->extents.nodes[shadow->unmerged].before;
    mpool_extent_id_t first = is_free(shadow, before) ? before : shadow->unmerged;
    return mpool_max(largest, free_run(shadow, &first));
}
