#include "heap/alloc.h"

#include "heap/gaps.h"
#include "heap/retention.h"
#include "heap/segment.h"
#include "heap/threads.h"
#include "util/error.h"
#include "util/number.h"
#include "util/wait.h"

#include <sched.h>
#include <stdio.h>

/* Other threads may keep refilling their caches; past this, the pool really is too small. */
#define MOST_RECLAIMS 16

mpool_status_t mpool_fail_full(mpool_module_t *module, const char *component, size_t size,
                               size_t align, const char *cause)
{
    mpool_stats_t stats = mpool_module_stats(module);
    return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                      "out of memory for %zu bytes (%s, aligned to %zu) in the %s pool: %s in use, "
                      "%s reserved, largest free block %s; %s",
                      size, mpool_format_size(size).text, align, component,
                      mpool_format_size(stats.in_use).text, mpool_format_size(stats.reserved).text,
                      mpool_format_size(stats.largest_free).text, cause);
}

mpool_status_t mpool_zero_or_free(mpool_module_t *module, void *block, size_t size)
{
    mpool_status_t status = MPOOL_OK;
    if (module->zero) {
        MPOOL_DEFER_CANCELLATION;
        status = module->zero(module, block, size);
    } else if (module->capabilities & MPOOL_CAN_CPU_ACCESS) {
        memset(block, 0, size); // NOLINT(clang-analyzer-core.NonNullParamChecker)
    } else {
        status = MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "this pool has no way to zero its memory");
    }
    if (status != MPOOL_OK)
        module->free(module, block);
    return status;
}

static mpool_arena_t *local_arena(mpool_heap_t *heap)
{
    if (heap->arena_count == 1)
        return heap->arenas;
    size_t cpu = (size_t)sched_getcpu();
    return &heap->arenas[cpu < heap->source.cpu_count ? heap->source.cpu_domains[cpu] : 0];
}

typedef struct {
    mpool_arena_t *arena;
    size_t size, align;
    mpool_cut_t cut;
    mpool_block_t block;
    mpool_taken_t taken;
    bool at_limit;
} attempt_t;

static bool has_block(const attempt_t *attempt)
{
    return attempt->taken == MPOOL_TAKEN || attempt->taken == MPOOL_TAKEN_UNTOUCHED;
}

/* Attaches and carves under one lock, so that no other thread takes the new segment first. */
static mpool_status_t grow_and_take(attempt_t *attempt, bool with_cache)
{
    mpool_heap_t *heap = attempt->arena->heap;
    mpool_heap_segment_t *segment = NULL;
    mpool_status_t status =
        attempt->taken == MPOOL_NO_METADATA
            ? MPOOL_FAIL_METADATA()
            : mpool_segment_map(attempt->arena, &attempt->cut, &segment, &attempt->at_limit);
    if (status != MPOOL_OK)
        return status;
    attempt->arena = segment->arena;
    mpool_cache_t *cache = mpool_heap_lock_with_cache(attempt->arena);
    if (mpool_segment_attach(segment)) {
        mpool_retention_note_growth(heap, segment->mapping.size);
        attempt->taken = mpool_cache_refill(with_cache ? cache : NULL, attempt->arena,
                                            &attempt->cut, &attempt->block);
    }
    mpool_heap_unlock(heap, false);
    return has_block(attempt) ? MPOOL_OK : MPOOL_FAIL_METADATA();
}

/* Fails only once a round finds nothing to take back, and no segment came or went meanwhile. */
static mpool_status_t reclaim_and_take(attempt_t *attempt)
{
    mpool_heap_t *heap = attempt->arena->heap;
    mpool_status_t status = MPOOL_ERR_NO_MEMORY;
    uint64_t changes_seen = 0;
    const mpool_cut_t usual = attempt->cut;
    const mpool_cut_t tight = mpool_cut_for(attempt->size, attempt->align, true);
    for (unsigned round = 0; round < MOST_RECLAIMS && status == MPOOL_ERR_NO_MEMORY; round++) {
        mpool_wait_unless_called_out(mpool_others_are_done, &heap->in_transit);
        bool changed = mpool_heap_lock_and_reclaim(heap) || heap->segment_changes != changes_seen ||
                       heap->idle_bytes || !mpool_others_are_done(&heap->in_transit) || round == 0;
        changes_seen = heap->segment_changes;
        attempt->cut = mpool_central_has_slab(attempt->arena, &usual) ? usual : tight;
        attempt->taken = mpool_cache_refill(NULL, attempt->arena, &attempt->cut, &attempt->block);
        mpool_heap_unlock(heap, !has_block(attempt));
        if (has_block(attempt))
            return MPOOL_OK;
        if (!(round > 0 && mpool_gaps_punch(heap)) && !changed)
            break;
        status = grow_and_take(attempt, false);
    }
    return status;
}

static mpool_status_t fail_attempt(const attempt_t *attempt)
{
    mpool_heap_t *heap = attempt->arena->heap;
    char advice[80];
    snprintf(advice, sizeof advice,
             "it may take %s, so raise the hint size=", mpool_format_size(heap->limit).text);
    return mpool_fail_full(&heap->module, heap->component, attempt->size, attempt->align,
                           attempt->at_limit ? advice : mpool_last_error());
}

/* Tries only what is cheap: a tight cut, and a segment unless the source has just refused one. */
static mpool_status_t take_in_haste(attempt_t *attempt)
{
    mpool_heap_t *heap = attempt->arena->heap;
    attempt->cut = mpool_cut_for(attempt->size, attempt->align, true);
    mpool_mutex_lock(&heap->lock);
    attempt->taken = mpool_cache_refill(NULL, attempt->arena, &attempt->cut, &attempt->block);
    size_t least = mpool_round_up(attempt->cut.span_bytes, heap->source.granularity);
    bool may_grow = least < heap->refused_size && least <= heap->limit - heap->committed;
    mpool_heap_unlock(heap, false);
    if (has_block(attempt))
        return MPOOL_OK;
    return may_grow ? grow_and_take(attempt, false) : MPOOL_ERR_NO_MEMORY;
}

static MPOOL_NOINLINE mpool_status_t find_more_memory(attempt_t *attempt)
{
    if (MPOOL_LOAD(attempt->arena->heap->vacancy.in_haste))
        return take_in_haste(attempt);
    mpool_saved_error_t saved = mpool_error_save();
    mpool_status_t status = grow_and_take(attempt, true);
    if (status == MPOOL_ERR_NO_MEMORY)
        status = reclaim_and_take(attempt);
    return mpool_error_conclude(saved,
                                status == MPOOL_ERR_NO_MEMORY ? fail_attempt(attempt) : status);
}

static bool take_cached(mpool_arena_t *arena, size_t size, size_t align, void **block)
{
    mpool_thread_t *thread = mpool_this_thread;
    size_t last = mpool_last_offset(size, align - 1);
    bool hit = align <= MPOOL_PAGE && last >> MPOOL_LARGEST_SHIFT == 0 &&
               arena->slot < thread->slot_count &&
               mpool_cache_pop(thread, arena->slot, mpool_class_of(last),
                               mpool_plain_state(align - 1), block);
    mpool_cache_done(thread, NULL);
    return hit;
}

static MPOOL_NOINLINE mpool_status_t alloc_slowly(mpool_arena_t *arena, size_t size, size_t align,
                                                  unsigned flags, void **block)
{
    mpool_heap_t *heap = arena->heap;
    if (size > MPOOL_LARGEST_BLOCK || align > MPOOL_LARGEST_BLOCK)
        return mpool_fail_full(&heap->module, heap->component, size, align,
                               "no address space is that large, so check for an overflow");
    attempt_t attempt = {arena, size, align, .cut = mpool_cut_for(size, align, false)};
    mpool_cache_t *cache = mpool_heap_lock_with_cache(arena);
    attempt.taken = mpool_cache_refill(cache, arena, &attempt.cut, &attempt.block);
    mpool_heap_unlock(heap, false);
    mpool_status_t status = has_block(&attempt) ? MPOOL_OK : find_more_memory(&attempt);
    if (status != MPOOL_OK)
        return status;
    MPOOL_ASSERT(MPOOL_LOAD(*attempt.block.state) == 0 &&
                 (uintptr_t)attempt.block.address % align == 0);
    MPOOL_STORE(*attempt.block.state, mpool_state_for(align, false));
    /* Zeroing pages that were never touched would only make them resident. */
    bool is_zero =
        attempt.taken == MPOOL_TAKEN_UNTOUCHED && (heap->source.flags & MPOOL_SOURCE_ZEROED);
    if ((flags & MPOOL_ALLOC_ZERO) && !is_zero)
        status = mpool_zero_or_free(&heap->module, attempt.block.address, size);
    if (status == MPOOL_OK)
        *block = attempt.block.address;
    return status;
}

mpool_status_t mpool_heap_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block)
{
    mpool_arena_t *arena = local_arena(mpool_heap_of(module));
    void *cached = NULL;
    if (!take_cached(arena, size, align, &cached))
        return alloc_slowly(arena, size, align, flags, block);
    mpool_status_t status =
        flags & MPOOL_ALLOC_ZERO ? mpool_zero_or_free(module, cached, size) : MPOOL_OK;
    if (status == MPOOL_OK)
        *block = cached;
    return status;
}
