#include "heap/runs.h"

#define MOST_PROBES 32

mpool_run_t mpool_run_widen(const mpool_heap_t *heap, mpool_run_t run)
{
    uint64_t granule = heap->source.granularity >> MPOOL_PAGE_SHIFT;
    return mpool_run_pages(run) ? (mpool_run_t){mpool_round_down(run.start, granule),
                                                mpool_round_up(run.end, granule)}
                                : MPOOL_NO_PAGES;
}

mpool_run_t mpool_run_narrow(const mpool_heap_t *heap, mpool_run_t run)
{
    uint64_t granule = heap->source.granularity >> MPOOL_PAGE_SHIFT;
    return (mpool_run_t){mpool_round_up(run.start, granule), mpool_round_down(run.end, granule)};
}

/* The shortest run that covers both. */
MPOOL_INLINE mpool_run_t cover(mpool_run_t a, mpool_run_t b)
{
    if (a.start >= a.end)
        return b;
    return b.start < b.end ? (mpool_run_t){mpool_min(a.start, b.start), mpool_max(a.end, b.end)}
                           : a;
}

bool mpool_runs_stock_up(mpool_arena_t *arena)
{
    uint32_t count = arena->extents.node_capacity;
    mpool_wear_t *wear =
        mpool_metadata_grow(arena->wear, arena->wear_count * sizeof *wear, count * sizeof *wear);
    if (wear) {
        arena->wear = wear;
        arena->wear_count = count;
    }
    return wear != NULL;
}

/* How many dirty pages `count` of the extent's can have, and from where. */
MPOOL_INLINE uint64_t most_dirty(const mpool_arena_t *arena, mpool_extent_id_t id, uint64_t count,
                                 uint64_t *start)
{
    mpool_run_t all = mpool_run_of(&arena->extents.nodes[id]);
    mpool_run_t dirty = arena->wear[id].dirty;
    *start = mpool_run_pages(dirty) ? mpool_min(dirty.start, all.end - count) : all.start;
    return mpool_min(mpool_run_pages(dirty), count);
}

/* A fault for each clean page costs far more than a look at the first extent of some larger bins.
 */
static MPOOL_NOINLINE mpool_extent_id_t find_dirtier(const mpool_arena_t *arena,
                                                     mpool_extent_id_t best, uint64_t count,
                                                     uint64_t *start)
{
    const mpool_extents_t *extents = &arena->extents;
    uint64_t best_dirty = most_dirty(arena, best, count, start);
    unsigned bin = mpool_extents_bin_of(extents->nodes[best].count);
    for (unsigned probes = 0; probes < MOST_PROBES && best_dirty < count &&
                              (bin = mpool_extents_next_bin(extents, bin + 1));
         probes++) {
        uint64_t from = 0;
        uint64_t dirty = most_dirty(arena, extents->bins[bin], count, &from);
        if (dirty > best_dirty) {
            best = extents->bins[bin];
            best_dirty = dirty;
            *start = from;
        }
    }
    return best;
}

mpool_extent_id_t mpool_runs_find(const mpool_arena_t *arena, uint64_t count, uint64_t align,
                                  bool to_write, uint64_t *start)
{
    const mpool_extents_t *extents = &arena->extents;
    unsigned bin = mpool_extents_next_bin(extents, mpool_extents_bin_of(count));
    mpool_extent_id_t id = bin ? extents->bins[bin] : 0;
    if (id && (extents->nodes[id].count < count || align > 1))
        id = mpool_extents_search(extents, count, align);
    if (!id)
        return 0;
    *start = mpool_round_up(extents->nodes[id].start, align);
    if (!to_write || align > 1 || !mpool_heap_is_lazy(arena->heap))
        return id;
    uint64_t dirty = most_dirty(arena, id, count, start);
    return dirty < count && arena->heap->dirty >> MPOOL_PAGE_SHIFT > dirty + count / 2
               ? find_dirtier(arena, id, count, start)
               : id;
}

MPOOL_INLINE void inherit(mpool_arena_t *arena, mpool_extent_id_t id, const mpool_wear_t *whole)
{
    mpool_run_t all = mpool_run_of(&arena->extents.nodes[id]);
    arena->wear[id] = (mpool_wear_t){mpool_run_within(whole->dirty, all),
                                     mpool_run_within(whole->recent, all), whole->period};
}

/* A discard leaves out the granule that a free extent shares with a block, and may forget it. */
static MPOOL_NOINLINE mpool_run_t with_shared_granules(const mpool_heap_t *heap, mpool_run_t all,
                                                       mpool_run_t dirty, mpool_run_t part)
{
    mpool_run_t own = mpool_run_narrow(heap, all);
    mpool_run_t front = mpool_run_within((mpool_run_t){all.start, own.start}, part);
    mpool_run_t back = mpool_run_within((mpool_run_t){own.end, all.end}, part);
    return cover(cover(front, back), mpool_run_within(mpool_run_widen(heap, dirty), part));
}

mpool_run_t mpool_runs_take(mpool_arena_t *arena, mpool_extent_id_t id, mpool_run_t part)
{
    mpool_heap_t *heap = arena->heap;
    const mpool_extent_t *extent = &arena->extents.nodes[id];
    const mpool_run_t all = mpool_run_of(extent);
    const mpool_wear_t whole = arena->wear[id];
    MPOOL_ASSERT(!mpool_extent_is_used(extent) && all.start <= part.start && part.end <= all.end);
    mpool_extents_take_part(&arena->extents, id, part.start, part.end - part.start);
    if (all.start < part.start)
        inherit(arena, extent->before, &whole);
    if (part.end < all.end)
        inherit(arena, extent->after, &whole);
    mpool_run_t dirty = mpool_run_within(whole.dirty, part);
    heap->dirty -= mpool_run_pages(dirty) << MPOOL_PAGE_SHIFT;
    return heap->source.granularity > MPOOL_PAGE && mpool_heap_is_lazy(heap)
               ? with_shared_granules(heap, all, whole.dirty, part)
               : dirty;
}

MPOOL_INLINE void absorb(mpool_arena_t *arena, mpool_wear_t *wear, mpool_extent_id_t neighbour)
{
    if (mpool_extent_is_used(&arena->extents.nodes[neighbour]))
        return;
    const mpool_wear_t *other = &arena->wear[neighbour];
    arena->heap->dirty -= mpool_run_pages(other->dirty) << MPOOL_PAGE_SHIFT;
    wear->dirty = cover(wear->dirty, other->dirty);
    /* The later period's mark stays. */
    bool is_unmarked = !mpool_run_pages(wear->recent);
    if (mpool_run_pages(other->recent) &&
        (is_unmarked || (int32_t)(other->period - wear->period) >= 0)) {
        wear->recent = is_unmarked || other->period != wear->period
                           ? other->recent
                           : cover(wear->recent, other->recent);
        wear->period = other->period;
    }
}

void mpool_runs_give(mpool_arena_t *arena, mpool_extent_id_t id, mpool_run_t dirty,
                     mpool_run_t recent)
{
    const mpool_extent_t *extent = &arena->extents.nodes[id];
    mpool_run_t all = mpool_run_of(extent);
    mpool_wear_t wear = {mpool_run_within(dirty, all), mpool_run_within(recent, all),
                         arena->heap->decay.period};
    absorb(arena, &wear, extent->before);
    absorb(arena, &wear, extent->after);
    arena->heap->dirty += mpool_run_pages(wear.dirty) << MPOOL_PAGE_SHIFT;
    arena->wear[id] = wear;
    mpool_extents_give(&arena->extents, id);
}

mpool_run_t mpool_runs_extend(mpool_arena_t *arena, mpool_extent_id_t id, uint64_t extra)
{
    mpool_extent_t *nodes = arena->extents.nodes;
    mpool_extent_id_t after = nodes[id].after;
    mpool_run_t dirty = mpool_runs_take(
        arena, after, (mpool_run_t){nodes[after].start, nodes[after].start + extra});
    nodes[id].count += extra;
    mpool_extents_drop_node(&arena->extents, after);
    return dirty;
}

void mpool_runs_shorten(mpool_arena_t *arena, mpool_extent_id_t id, uint64_t count,
                        mpool_run_t dirty)
{
    mpool_runs_give(arena, mpool_extents_split(&arena->extents, id, count), dirty, dirty);
}
