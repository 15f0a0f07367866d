/* The heap as a module: its making, its end, and every slot but `alloc`. */
#include "base/block.h"
#include "base/params.h"
#include "base/request.h"
#include "heap/alloc.h"
#include "heap/depot.h"
#include "heap/gaps.h"
#include "heap/page_map.h"
#include "heap/segment.h"
#include "heap/threads.h"
#include "util/callout.h"
#include "util/error.h"
#include "util/os.h"
#include "util/sized.h"

#include <stdlib.h>

#define FRUGAL_CACHE ((int64_t)MPOOL_MIB)

/* The state of a live or lent block of this heap, or NULL. */
static mpool_state_t *find_block(const mpool_heap_t *heap, const void *address, mpool_span_t **span)
{
    *span = mpool_page_map_get(address);
    mpool_state_t *state = *span ? mpool_span_state(*span, address) : NULL;
    return state && MPOOL_LOAD(*state) && (*span)->segment->arena->heap == heap ? state : NULL;
}

static mpool_status_t find_own_block(const mpool_heap_t *heap, const void *address,
                                     mpool_span_t **span, mpool_state_t **state)
{
    *state = find_block(heap, address, span);
    if (!*state)
        return mpool_fail_not_a_block(address);
    return mpool_state_is_lent(MPOOL_LOAD(**state)) ? mpool_fail_lent(address) : MPOOL_OK;
}

static mpool_status_t heap_free(mpool_module_t *module, void *address)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    mpool_span_t *span = NULL;
    mpool_block_t block = {.address = address};
    mpool_status_t status = find_own_block(heap, address, &span, &block.state);
    if (status != MPOOL_OK)
        return status;
    mpool_arena_t *arena = span->segment->arena;
    mpool_thread_t *thread = mpool_this_thread;
    /* No request for more than a page's alignment looks in the caches, so these would pile up. */
    size_t size_class =
        MPOOL_LOAD(*block.state) & MPOOL_STATE_PLAIN ? span->size_class : MPOOL_NO_CLASS;
    if (arena->slot >= thread->slot_count ||
        !mpool_cache_push(thread, arena->slot, size_class, block)) {
        mpool_cache_overflow(mpool_heap_lock_with_cache(arena), heap, size_class, block);
        mpool_heap_settle_and_unlock(heap, false);
    }
    return MPOOL_OK;
}

static bool resize_in_place(mpool_heap_t *heap, mpool_span_t *span, size_t size)
{
    /* Within what a size class would have rounded to, the block stays fit for the caches. */
    bool fits = size <= span->size;
    if (span->blocks > 1 || size > MPOOL_LARGEST_BLOCK ||
        (fits && span->size - size < mpool_max(MPOOL_PAGE, span->size >> MPOOL_CLASS_BITS)))
        return fits;
    pthread_mutex_lock(&heap->lock);
    bool resized = mpool_central_resize(span, size);
    pthread_mutex_unlock(&heap->lock);
    return resized || fits;
}

static mpool_status_t heap_resize(mpool_module_t *module, void *block, size_t size, bool *resized)
{
    mpool_span_t *span = NULL;
    mpool_state_t *state = NULL;
    mpool_status_t status = find_own_block(mpool_heap_of(module), block, &span, &state);
    if (status == MPOOL_OK)
        *resized = resize_in_place(mpool_heap_of(module), span, size);
    return status;
}

static bool heap_inspect(mpool_module_t *module, const void *block, size_t *size, size_t *align)
{
    mpool_span_t *span = NULL;
    mpool_state_t *state = find_block(mpool_heap_of(module), block, &span);
    if (!state)
        return false;
    *size = span->size;
    *align = mpool_state_align(MPOOL_LOAD(*state));
    return true;
}

static mpool_status_t heap_lend(mpool_module_t *module, void *base, size_t size, bool lent,
                                void **block)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    pthread_mutex_lock(&heap->lock);
    mpool_span_t *span = mpool_central_find(heap, base);
    size_t offset = span ? ((uintptr_t)base - (uintptr_t)span->start) % span->size : 0;
    mpool_state_t *state = span ? mpool_span_state(span, (char *)base - offset) : NULL;
    bool found = state && MPOOL_LOAD(*state) && size <= span->size - offset;
    if (found) {
        MPOOL_STORE(*state, mpool_state_for(mpool_state_align(MPOOL_LOAD(*state)), lent));
        *block = (char *)base - offset;
    }
    pthread_mutex_unlock(&heap->lock);
    return found ? MPOOL_OK : mpool_fail_not_in_one_block(base, size);
}

static mpool_status_t heap_trim(mpool_module_t *module)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    mpool_heap_lock_and_reclaim(heap);
    mpool_gaps_discard(heap);
    mpool_heap_settle_and_unlock(heap, true);
    mpool_gaps_punch(heap);
    return MPOOL_OK;
}

static void heap_stats(mpool_module_t *module, mpool_stats_t *stats)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    mpool_heap_lock_and_pause_caches(heap);
    *stats = (mpool_stats_t){.struct_size = sizeof *stats,
                             .in_use = heap->out_bytes,
                             .peak = heap->peak_out,
                             .reserved = heap->reserved,
                             .peak_reserved = heap->peak_reserved,
                             .live_blocks = heap->out_blocks,
                             .allocations = heap->allocations,
                             .source_maps = heap->maps,
                             .source_unmaps = heap->unmaps,
                             .fallback = heap->fallback_bytes};
    MPOOL_LIST_EACH (at, &heap->caches)
        mpool_cache_count(MPOOL_CONTAINER_OF(at, mpool_cache_t, link), stats);
    mpool_heap_resume_caches(heap);
    for (unsigned i = 0; i < heap->arena_count; i++)
        stats->largest_free =
            mpool_max(stats->largest_free, mpool_extents_largest_free(&heap->arenas[i].extents)
                                               << MPOOL_PAGE_SHIFT);
    pthread_mutex_unlock(&heap->lock);
}

static mpool_status_t heap_copy(void *module, void *to, const void *from, size_t size)
{
    const mpool_source_t *source = &mpool_heap_of(module)->source;
    return source->copy(source->arg, to, from, size);
}

static mpool_status_t heap_zero(void *module, void *block, size_t size)
{
    const mpool_source_t *source = &mpool_heap_of(module)->source;
    return source->zero(source->arg, block, size);
}

static void free_heap(mpool_heap_t *heap)
{
    for (unsigned i = 0; i < heap->arena_count; i++) {
        mpool_depots_destroy(&heap->arenas[i]);
        mpool_extents_destroy(&heap->arenas[i].extents);
    }
    mpool_records_destroy(&heap->records);
    pthread_mutex_destroy(&heap->lock);
    free(heap->cpu_slots);
    free(heap);
}

static void heap_finalize(mpool_module_t *module)
{
    mpool_heap_t *heap = mpool_heap_of(module);
    mpool_threads_remove_heap(heap);
    mpool_await_all(&heap->in_transit); /* of threads that exit */
    pthread_mutex_lock(&heap->lock);
    mpool_depots_empty(heap);
    MPOOL_LIST_EACH (at, &heap->busy) {
        mpool_central_forget(mpool_segment_of(at));
        heap->in_transit++;
    }
    mpool_heap_settle_and_unlock(heap, true);
    mpool_segments_unmap(heap, &heap->busy);
    if (heap->source.close)
        heap->source.close(heap->source.arg);
    free_heap(heap);
}

static mpool_status_t read_source(mpool_source_t *ours, const mpool_source_t *theirs)
{
    mpool_status_t status = mpool_sized_read(
        ours, sizeof *ours, theirs, MPOOL_SIZE_THROUGH(mpool_source_t, unmap), "mpool_source_t");
    if (status != MPOOL_OK)
        return status;
    if (ours->granularity == 0)
        ours->granularity = mpool_os_page_size();
    if (!ours->map || !ours->unmap || !mpool_is_power_of_two(ours->granularity) ||
        ours->granularity < MPOOL_PAGE || !ours->cpu_domains != !ours->cpu_count)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "a source needs `map`, `unmap`, a granularity that is a power of two "
                          "from 4096, and `cpu_count` only with `cpu_domains`");
    return MPOOL_OK;
}

static mpool_heap_t *new_heap(const mpool_source_t *source)
{
    unsigned arena_count = 1;
    for (size_t cpu = 0; cpu < source->cpu_count; cpu++)
        arena_count = (unsigned)mpool_max(arena_count, source->cpu_domains[cpu] + 1U);
    mpool_heap_t *heap = calloc(1, sizeof *heap + arena_count * sizeof heap->arenas[0]);
    if (!heap)
        return NULL;
    if (arena_count > 1 && !(heap->cpu_slots = calloc(source->cpu_count, sizeof(uint32_t)))) {
        free(heap);
        return NULL;
    }
    heap->module = (mpool_module_t){.struct_size = sizeof heap->module,
                                    .capabilities = source->capabilities,
                                    .default_align = source->default_align,
                                    .alloc = mpool_heap_alloc,
                                    .realloc = mpool_block_resize_or_move,
                                    .free = heap_free,
                                    .release_memory = mpool_release_needs_nothing,
                                    .finalize = heap_finalize,
                                    .inspect = heap_inspect,
                                    .trim = heap_trim,
                                    .stats = heap_stats,
                                    .lend = heap_lend,
                                    .resize = heap_resize,
                                    .copy = source->copy ? heap_copy : NULL,
                                    .zero = source->zero ? heap_zero : NULL};
    heap->source = *source;
    mpool_os_mutex_init(&heap->lock);
    mpool_list_init(&heap->busy);
    mpool_list_init(&heap->idle);
    mpool_list_init(&heap->surplus);
    mpool_list_init(&heap->caches);
    heap->arena_count = arena_count;
    for (unsigned i = 0; i < arena_count; i++) {
        heap->arenas[i].heap = heap;
        for (size_t size_class = 0; size_class < MPOOL_SLAB_CLASSES; size_class++)
            mpool_list_init(&heap->arenas[i].slabs[size_class]);
    }
    return heap;
}

static mpool_status_t read_limits(mpool_heap_t *heap, const mpool_request_t *request)
{
    size_t granularity = heap->source.granularity;
    mpool_status_t status = mpool_request_check_size(request, granularity);
    if (status != MPOOL_OK)
        return status;
    heap->limit =
        mpool_round_down((uint64_t)mpool_request_number(request, "size", INT64_MAX), granularity);
    bool frugal = heap->source.flags & MPOOL_SOURCE_FRUGAL;
    heap->idle_keep = (uint64_t)mpool_request_number(
        request, "idle_keep", frugal ? 0 : mpool_param("mpool_base_idle_keep").number);
    uint64_t budget = (uint64_t)mpool_request_number(
        request, "thread_cache",
        frugal ? FRUGAL_CACHE : mpool_param("mpool_base_thread_cache").number);
    heap->cache_budget = mpool_min(budget, heap->limit / 4);
    return MPOOL_OK;
}

mpool_status_t mpool_heap_create(const mpool_request_t *request, const mpool_source_t *source,
                                 mpool_module_t **module)
{
    if (!request || !mpool_request_pool(request) || !module)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "call mpool_heap_create from a component's `create`");
    mpool_source_t ours;
    mpool_status_t status = read_source(&ours, source);
    if (status != MPOOL_OK)
        return status;
    mpool_heap_t *heap = new_heap(&ours);
    if (!heap)
        return MPOOL_FAIL_METADATA();
    heap->pool = mpool_request_pool(request);
    status = read_limits(heap, request);
    if (status == MPOOL_OK)
        status = mpool_threads_add_heap(heap);
    if (status != MPOOL_OK) {
        free_heap(heap);
        return status;
    }
    for (size_t cpu = 0; heap->cpu_slots && cpu < ours.cpu_count; cpu++)
        heap->cpu_slots[cpu] = heap->arenas[ours.cpu_domains[cpu]].slot;
    if (!heap->pool->primary.module)
        heap->pool->shape =
            (mpool_shape_t){.unit = ours.granularity,
                            .limit = mpool_request_hint(request, "size") ? heap->limit : 0};
    *module = &heap->module;
    return MPOOL_OK;
}
