#include "heap/alloc.h"

#include "base/audit.h"
#include "heap/gaps.h"
#include "heap/segment.h"
#include "heap/threads.h"
#include "util/callout.h"
#include "util/error.h"
#include "util/number.h"

#include <sched.h>
#include <stdio.h>

/* Other threads may keep refilling their caches; past this, the pool really is too small. */
#define MOST_RECLAIMS 16

mpool_status_t mpool_fail_full(mpool_module_t *module, const char *component, size_t size,
                               size_t align, const char *cause)
{
    mpool_stats_t stats = {.struct_size = sizeof stats};
    module->stats(module, &stats);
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
    if (module->zero)
        status = module->zero(module, block, size);
    else if (module->capabilities & MPOOL_CAN_CPU_ACCESS)
        memset(block, 0, size); // NOLINT(clang-analyzer-core.NonNullParamChecker)
    else
        status = MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "this pool has no way to zero its memory");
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
} order_t;

static bool is_filled(const order_t *order)
{
    return order->taken == MPOOL_TAKEN || order->taken == MPOOL_TAKEN_UNTOUCHED;
}

/* Attaches and carves under one lock, so that no other thread takes the new segment first. */
static mpool_status_t grow_and_take(order_t *order, bool with_cache)
{
    mpool_heap_t *heap = order->arena->heap;
    mpool_heap_segment_t *segment = NULL;
    mpool_status_t status =
        order->taken == MPOOL_NO_METADATA
            ? MPOOL_FAIL_METADATA()
            : mpool_segment_map(order->arena, &order->cut, &segment, &order->at_limit);
    if (status != MPOOL_OK)
        return status;
    order->arena = segment->arena;
    mpool_cache_t *cache = mpool_heap_lock_with_cache(order->arena);
    if (mpool_segment_attach(segment))
        order->taken =
            mpool_cache_refill(with_cache ? cache : NULL, order->arena, &order->cut, &order->block);
    mpool_heap_settle_and_unlock(heap, false);
    return is_filled(order) ? MPOOL_OK : MPOOL_FAIL_METADATA();
}

/* Fails only once a round finds nothing to take back, and no segment came or went since the last.
 */
static mpool_status_t reclaim_and_take(order_t *order)
{
    mpool_heap_t *heap = order->arena->heap;
    mpool_status_t status = MPOOL_ERR_NO_MEMORY;
    uint64_t changes_seen = 0;
    const mpool_cut_t usual = order->cut;
    const mpool_cut_t tight = mpool_cut_for(order->size, order->align, true);
    for (unsigned round = 0; round < MOST_RECLAIMS && status == MPOOL_ERR_NO_MEMORY; round++) {
        mpool_await_others(&heap->in_transit);
        bool changed = mpool_heap_lock_and_reclaim(heap) || heap->segment_changes != changes_seen ||
                       heap->idle_bytes || mpool_others_in_transit(&heap->in_transit) || round == 0;
        changes_seen = heap->segment_changes;
        order->cut = mpool_central_has_slab(order->arena, &usual) ? usual : tight;
        order->taken = mpool_cache_refill(NULL, order->arena, &order->cut, &order->block);
        mpool_heap_settle_and_unlock(heap, !is_filled(order));
        if (is_filled(order))
            return MPOOL_OK;
        if (!(round > 0 && mpool_gaps_punch(heap)) && !changed)
            break;
        status = grow_and_take(order, false);
    }
    return status;
}

static mpool_status_t fail_order(const order_t *order)
{
    mpool_heap_t *heap = order->arena->heap;
    char cause[MPOOL_ERROR_MAX];
    if (order->at_limit)
        snprintf(cause, sizeof cause, "it may take %s, so raise the hint size=%s",
                 mpool_format_size(heap->limit).text,
                 heap->pool->audit && heap->pool->audit->marks
                     ? ", or drop the debugger's red zones with mpool_base_debugger=no"
                     : "");
    else
        snprintf(cause, sizeof cause, "%s", mpool_last_error());
    return mpool_fail_full(&heap->module, heap->pool->component, order->size, order->align, cause);
}

static MPOOL_NOINLINE mpool_status_t find_more_memory(order_t *order)
{
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    mpool_status_t status = grow_and_take(order, true);
    if (status == MPOOL_ERR_NO_MEMORY)
        status = reclaim_and_take(order);
    if (status == MPOOL_OK)
        mpool_error_restore(&saved);
    return status == MPOOL_ERR_NO_MEMORY ? fail_order(order) : status;
}

static bool take_cached(mpool_arena_t *arena, size_t size, size_t align, void **block)
{
    mpool_thread_t *thread = mpool_this_thread;
    size_t last = mpool_last_offset(size, align - 1);
    return align <= MPOOL_PAGE && last >> MPOOL_LARGEST_SHIFT == 0 &&
           arena->slot < thread->slot_count &&
           mpool_cache_pop(thread, arena->slot, mpool_class_of(last), mpool_plain_state(align - 1),
                           block);
}

mpool_status_t mpool_heap_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    if (size > MPOOL_LARGEST_BLOCK || align > MPOOL_LARGEST_BLOCK)
        return mpool_fail_full(module, heap->pool->component, size, align,
                               "no address space is that large, so check for an overflow");
    order_t order = {.arena = local_arena(heap), .size = size, .align = align};
    if (!take_cached(order.arena, size, align, &order.block.address)) {
        order.cut = mpool_cut_for(size, align, false);
        mpool_cache_t *cache = mpool_heap_lock_with_cache(order.arena);
        order.taken = mpool_cache_refill(cache, order.arena, &order.cut, &order.block);
        mpool_heap_settle_and_unlock(heap, false);
        mpool_status_t status = is_filled(&order) ? MPOOL_OK : find_more_memory(&order);
        if (status != MPOOL_OK)
            return status;
        MPOOL_STORE(*order.block.state, mpool_state_for(align, false));
    }
    /* Zeroing pages that were never touched would only make them resident. */
    bool is_zero =
        order.taken == MPOOL_TAKEN_UNTOUCHED && (heap->source.flags & MPOOL_SOURCE_ZEROED);
    mpool_status_t status = (flags & MPOOL_ALLOC_ZERO) && !is_zero
                                ? mpool_zero_or_free(module, order.block.address, size)
                                : MPOOL_OK;
    if (status == MPOOL_OK)
        *block = order.block.address;
    return status;
}
