/*
 * An arena's free pages, and which of them may have been written. Each free extent keeps one run
 * that covers all its dirty pages, and one for those freed in the present period. Merging may so
 * count clean pages as dirty, but never the reverse. Under the heap's lock.
 */
#ifndef MPOOL_HEAP_RUNS_H
#define MPOOL_HEAP_RUNS_H

#include "heap/heap_internal.h"

typedef struct mpool_wear {
    mpool_run_t dirty, recent;
    uint32_t period; /* of `recent` */
} mpool_wear_t;

#define MPOOL_NO_PAGES ((mpool_run_t){0, 0})
#define MPOOL_ALL_PAGES ((mpool_run_t){0, UINT64_MAX})

static inline uint64_t mpool_run_pages(mpool_run_t run)
{
    return run.end > run.start ? run.end - run.start : 0;
}

static inline mpool_run_t mpool_run_within(mpool_run_t run, mpool_run_t bounds)
{
    return (mpool_run_t){mpool_max(run.start, bounds.start), mpool_min(run.end, bounds.end)};
}

static inline mpool_run_t mpool_run_of(const mpool_extent_t *extent)
{
    return (mpool_run_t){extent->start, extent->start + extent->count};
}

/* To whole granules of the source: the ones that it touches, or the ones that it fills. */
mpool_run_t mpool_run_widen(const mpool_heap_t *heap, mpool_run_t run);
mpool_run_t mpool_run_narrow(const mpool_heap_t *heap, mpool_run_t run);

bool mpool_runs_stock_up(mpool_arena_t *arena);

/* Makes sure of the records for one of the calls below; false if there is no memory. */
static inline bool mpool_runs_prepare(mpool_arena_t *arena)
{
    return mpool_extents_prepare(&arena->extents) &&
           (arena->wear_count == arena->extents.node_capacity || mpool_runs_stock_up(arena));
}

/* A free extent that fits, or 0, and where in it to start. It prefers dirty pages if `to_write`. */
mpool_extent_id_t mpool_runs_find(const mpool_arena_t *arena, uint64_t count, uint64_t align,
                                  bool to_write, uint64_t *start);

/* Takes part of a free extent, which keeps its id. Returns the pages that may not be fresh. */
mpool_run_t mpool_runs_take(mpool_arena_t *arena, mpool_extent_id_t id, mpool_run_t part);

/* It needs no records. `dirty` and `recent` may reach beyond the extent. */
void mpool_runs_give(mpool_arena_t *arena, mpool_extent_id_t id, mpool_run_t dirty,
                     mpool_run_t recent);

/* These two move the end of a taken extent: over part of the free one after it, or back. */
mpool_run_t mpool_runs_extend(mpool_arena_t *arena, mpool_extent_id_t id, uint64_t extra);
void mpool_runs_shorten(mpool_arena_t *arena, mpool_extent_id_t id, uint64_t count,
                        mpool_run_t dirty);

#endif
