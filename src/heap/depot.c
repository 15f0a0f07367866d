#include "heap/depot.h"

#define MOST_BLOCKS 8192U

static bool make_room(mpool_arena_t *arena, size_t size_class, size_t count)
{
    if (!arena->depots &&
        !(arena->depots = mpool_metadata_alloc(MPOOL_CLASSES * sizeof *arena->depots)))
        return false;
    mpool_depot_t *depot = &arena->depots[size_class];
    size_t needed = depot->count + count;
    if (needed <= depot->capacity || needed > MOST_BLOCKS)
        return needed <= depot->capacity && depot->blocks;
    mpool_block_t *blocks = mpool_metadata_grow(depot->blocks, depot->count * sizeof *blocks,
                                                2 * needed * sizeof *blocks);
    if (blocks) {
        depot->blocks = blocks;
        depot->capacity = (uint32_t)(2 * needed);
    }
    return blocks != NULL;
}

void mpool_depot_put(mpool_arena_t *arena, size_t size_class, const mpool_block_t *blocks,
                     size_t count)
{
    mpool_heap_t *heap = arena->heap;
    if (!make_room(arena, size_class, count)) {
        mpool_central_give(heap, blocks, count, true);
        return;
    }
    mpool_depot_t *depot = &arena->depots[size_class];
    memcpy(depot->blocks + depot->count, blocks, count * sizeof *blocks);
    depot->count += (uint32_t)count;
    heap->depot_bytes += count * mpool_class_size(size_class);
    mpool_heap_count_in(heap, count, mpool_class_size(size_class));
}

/* Returns where they were, which holds until the next put. */
static const mpool_block_t *pop(mpool_arena_t *arena, size_t size_class, size_t count)
{
    mpool_depot_t *depot = &arena->depots[size_class];
    MPOOL_ASSERT(count <= depot->count);
    depot->count -= (uint32_t)count;
    arena->heap->depot_bytes -= count * mpool_class_size(size_class);
    arena->heap->out_blocks += count;
    arena->heap->out_bytes += count * mpool_class_size(size_class);
    return depot->blocks + depot->count;
}

void mpool_depot_take(mpool_arena_t *arena, size_t size_class, mpool_block_t *blocks, size_t count)
{
    memcpy(blocks, pop(arena, size_class, count), count * sizeof *blocks);
    mpool_heap_note_peak(arena->heap);
}

bool mpool_depots_empty(mpool_heap_t *heap)
{
    bool held_any = heap->depot_bytes > 0;
    for (mpool_arena_t *arena = heap->arenas; heap->depot_bytes; arena++) {
        for (size_t size_class = 0; arena->depots && size_class < MPOOL_CLASSES; size_class++) {
            size_t count = arena->depots[size_class].count;
            if (count)
                mpool_central_give(heap, pop(arena, size_class, count), count, true);
        }
    }
    return held_any;
}

void mpool_depots_destroy(mpool_arena_t *arena)
{
    for (size_t size_class = 0; arena->depots && size_class < MPOOL_CLASSES; size_class++)
        mpool_metadata_free(arena->depots[size_class].blocks);
    mpool_metadata_free(arena->depots);
}
