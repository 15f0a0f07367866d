/* A module over one range: the shadow allocator behind a lock, with an index for each unit. */
#include "heap/range.h"

#include "base/block.h"
#include "base/pool.h"
#include "heap/alloc.h"
#include "shadow/shadow_internal.h"
#include "util/callout.h"
#include "util/error.h"
#include "util/fork.h"
#include "util/os.h"

#include <mpool/heap.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mpool_module_t module;
    mpool_range_t range;
    mpool_t *pool;
    unsigned unit_shift;
    mpool_list_t link; /* under `ranges_lock` */
    atomic_bool unclaimed;
    atomic_uint unclaiming; /* late frees that are still at it */

    pthread_mutex_t lock; /* after `ranges_lock`; guards all below */
    mpool_shadow_t *shadow;
    mpool_stats_t stats;
    enum {
        OURS,
        INHERITED, /* over a fork, and not looked at yet */
        PARENTS
    } ownership;
} range_heap_t;

static pthread_mutex_t ranges_lock = PTHREAD_MUTEX_INITIALIZER;
static mpool_list_t ranges = MPOOL_LIST_INIT(ranges);

static range_heap_t *heap_of(void *module)
{
    return MPOOL_CONTAINER_OF(module, range_heap_t, module);
}

static void lock_for_fork(void)
{
    pthread_mutex_lock(&ranges_lock);
    MPOOL_LIST_EACH (at, &ranges)
        pthread_mutex_lock(&MPOOL_CONTAINER_OF(at, range_heap_t, link)->lock);
}

static void unlock_after_fork(bool in_child)
{
    MPOOL_LIST_EACH (at, &ranges) {
        range_heap_t *heap = MPOOL_CONTAINER_OF(at, range_heap_t, link);
        if (in_child && heap->ownership == OURS)
            heap->ownership = INHERITED;
        if (in_child)
            heap->unclaiming = 0;
        pthread_mutex_unlock(&heap->lock);
    }
    pthread_mutex_unlock(&ranges_lock);
}

static bool is_private(const mpool_range_t *range)
{
    mpool_mappings_t mappings;
    return mpool_os_find_mappings(range->base, range->size, &mappings) && mappings.private;
}

/* The caller's range may be a shared mapping, in which a child's blocks would be the parent's. */
static mpool_status_t lock_if_ours(range_heap_t *heap)
{
    pthread_mutex_lock(&heap->lock);
    if (MPOOL_UNLIKELY(heap->ownership == INHERITED))
        heap->ownership = is_private(&heap->range) ? OURS : PARENTS;
    if (MPOOL_LIKELY(heap->ownership == OURS))
        return MPOOL_OK;
    pthread_mutex_unlock(&heap->lock);
    return MPOOL_FAIL(MPOOL_ERR_FORKED, "this pool's range is shared with the parent process; "
                                        "after fork, use a pool of private pages");
}

static uint64_t units_for(const range_heap_t *heap, size_t size)
{
    return ((size - 1) >> heap->unit_shift) + 1;
}

static uint64_t index_of(const range_heap_t *heap, const void *address)
{
    return (uintptr_t)address >> heap->unit_shift;
}

static void count_in_use(range_heap_t *heap, uint64_t old_units, uint64_t units)
{
    heap->stats.in_use += (units - old_units) << heap->unit_shift;
    heap->stats.peak = mpool_max(heap->stats.peak, heap->stats.in_use);
}

static mpool_status_t range_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                  void **block)
{
    range_heap_t *heap = heap_of(module);
    mpool_status_t status = lock_if_ours(heap);
    if (status != MPOOL_OK)
        return status;
    uint64_t units = units_for(heap, size);
    uint64_t index = 0;
    status = mpool_shadow_alloc(heap->shadow, units, align >> heap->unit_shift, &index);
    if (status == MPOOL_OK) {
        heap->stats.live_blocks++;
        heap->stats.allocations++;
        count_in_use(heap, 0, units);
    }
    pthread_mutex_unlock(&heap->lock);
    if (status != MPOOL_OK)
        return mpool_error_is_metadata() ? status
                                         : mpool_fail_full(module, heap->pool->component, size,
                                                           align, heap->range.remedy);
    void *address = (void *)(index << heap->unit_shift);
    if (flags & MPOOL_ALLOC_ZERO)
        status = mpool_zero_or_free(module, address, size);
    if (status == MPOOL_OK)
        *block = address;
    return status;
}

static bool find_block(const range_heap_t *heap, const void *address, mpool_shadow_block_t *block)
{
    return (uintptr_t)address % heap->range.unit == 0 &&
           mpool_shadow_inspect(heap->shadow, index_of(heap, address), block);
}

/* Keeps the lock only on success. */
static mpool_status_t lock_block(range_heap_t *heap, const void *address,
                                 mpool_shadow_block_t *block)
{
    mpool_status_t status = lock_if_ours(heap);
    if (status != MPOOL_OK)
        return status;
    bool found = find_block(heap, address, block);
    if (found && !block->marked)
        return MPOOL_OK;
    pthread_mutex_unlock(&heap->lock);
    return found ? mpool_fail_lent(address) : mpool_fail_not_a_block(address);
}

static void unclaim_once(range_heap_t *heap)
{
    if (!atomic_exchange(&heap->unclaimed, true))
        mpool_unclaim(heap->pool, heap->range.base);
}

/* After its last late free, the caller may unmap the range, and another pool get its addresses. */
static void unlock_and_unclaim_if_spent(range_heap_t *heap)
{
    bool spent = heap->stats.live_blocks == 0 && heap->pool->state == MPOOL_POOL_RETIRED &&
                 !heap->pool->host.pool;
    if (spent)
        heap->unclaiming++;
    pthread_mutex_unlock(&heap->lock);
    if (spent) {
        unclaim_once(heap);
        heap->unclaiming--;
    }
}

static mpool_status_t range_free(mpool_module_t *module, void *address)
{
    range_heap_t *heap = heap_of(module);
    mpool_shadow_block_t block = {0};
    mpool_status_t status = lock_block(heap, address, &block);
    if (status != MPOOL_OK)
        return status;
    mpool_shadow_free(heap->shadow, index_of(heap, address));
    heap->stats.live_blocks--;
    count_in_use(heap, block.count, 0);
    unlock_and_unclaim_if_spent(heap);
    return MPOOL_OK;
}

static mpool_status_t range_resize(mpool_module_t *module, void *address, size_t size,
                                   bool *resized)
{
    range_heap_t *heap = heap_of(module);
    mpool_shadow_block_t block = {0};
    mpool_status_t status = lock_block(heap, address, &block);
    if (status != MPOOL_OK)
        return status;
    uint64_t units = units_for(heap, size);
    *resized =
        units == block.count || mpool_shadow_resize(heap->shadow, index_of(heap, address), units);
    if (*resized)
        count_in_use(heap, block.count, units);
    pthread_mutex_unlock(&heap->lock);
    return MPOOL_OK;
}

static bool range_inspect(mpool_module_t *module, const void *address, size_t *size, size_t *align)
{
    range_heap_t *heap = heap_of(module);
    mpool_shadow_block_t block;
    pthread_mutex_lock(&heap->lock);
    bool found = find_block(heap, address, &block);
    pthread_mutex_unlock(&heap->lock);
    if (found) {
        *size = block.count << heap->unit_shift;
        *align = block.align << heap->unit_shift;
    }
    return found;
}

static mpool_status_t range_lend(mpool_module_t *module, void *base, size_t size, bool lent,
                                 void **block)
{
    range_heap_t *heap = heap_of(module);
    mpool_status_t status = lock_if_ours(heap);
    if (status != MPOOL_OK)
        return status;
    uint64_t start = 0;
    bool found =
        mpool_shadow_find_holder(heap->shadow, index_of(heap, base), &start) &&
        index_of(heap, (char *)base + size - 1) < start + mpool_shadow_size(heap->shadow, start);
    if (found) {
        mpool_shadow_mark(heap->shadow, start, lent);
        *block = (void *)(start << heap->unit_shift);
    }
    pthread_mutex_unlock(&heap->lock);
    return found ? MPOOL_OK : mpool_fail_not_in_one_block(base, size);
}

/* The range is one piece, and goes back only once the pool can hand out no more. */
static mpool_status_t range_trim(mpool_module_t *module)
{
    pthread_mutex_lock(&heap_of(module)->lock);
    unlock_and_unclaim_if_spent(heap_of(module));
    return MPOOL_OK;
}

static void range_stats(mpool_module_t *module, mpool_stats_t *stats)
{
    range_heap_t *heap = heap_of(module);
    pthread_mutex_lock(&heap->lock);
    *stats = heap->stats;
    stats->largest_free = mpool_shadow_largest_free(heap->shadow) << heap->unit_shift;
    pthread_mutex_unlock(&heap->lock);
}

static mpool_status_t range_copy(void *module, void *to, const void *from, size_t size)
{
    const mpool_range_t *range = &heap_of(module)->range;
    return range->copy(range->arg, to, from, size);
}

static mpool_status_t range_zero(void *module, void *block, size_t size)
{
    const mpool_range_t *range = &heap_of(module)->range;
    return range->zero(range->arg, block, size);
}

static void range_finalize(mpool_module_t *module)
{
    range_heap_t *heap = heap_of(module);
    pthread_mutex_lock(&ranges_lock);
    mpool_list_remove(&heap->link);
    pthread_mutex_unlock(&ranges_lock);
    mpool_await_all(&heap->unclaiming);
    unclaim_once(heap);
    if (heap->range.close)
        heap->range.close(heap->range.arg);
    mpool_shadow_destroy(heap->shadow);
    pthread_mutex_destroy(&heap->lock);
    free(heap);
}

static mpool_status_t carve(range_heap_t *heap)
{
    const mpool_range_t *range = &heap->range;
    uint64_t first = index_of(heap, (char *)range->base + range->unit - 1);
    uint64_t end = index_of(heap, (char *)range->base + range->size);
    if (range->size < range->unit || end <= first)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "the %zu bytes at %p hold no aligned unit of %zu; give a larger range",
                          range->size, range->base, range->unit);
    mpool_status_t status = mpool_shadow_create_at(first, end - first, &heap->shadow);
    return status == MPOOL_OK ? mpool_claim(heap->pool, &heap->module, range->base, range->size)
                              : status;
}

mpool_status_t mpool_range_create(mpool_t *pool, const mpool_range_t *range,
                                  mpool_module_t **module)
{
    static const mpool_fork_hooks_t fork_hooks = {lock_for_fork, unlock_after_fork};
    mpool_status_t status = mpool_fork_watch(MPOOL_LAYER_RANGE_HEAPS, &fork_hooks);
    if (status != MPOOL_OK)
        return status;
    range_heap_t *heap = malloc(sizeof *heap);
    if (!heap)
        return MPOOL_FAIL_METADATA();
    *heap = (range_heap_t){.module = {.struct_size = sizeof heap->module,
                                      .capabilities = range->capabilities,
                                      .default_align = range->default_align,
                                      .alloc = range_alloc,
                                      .realloc = mpool_block_resize_or_move,
                                      .free = range_free,
                                      .release_memory = mpool_release_needs_nothing,
                                      .finalize = range_finalize,
                                      .inspect = range_inspect,
                                      .trim = range_trim,
                                      .stats = range_stats,
                                      .lend = range_lend,
                                      .resize = range_resize,
                                      .copy = range->copy ? range_copy : NULL,
                                      .zero = range->zero ? range_zero : NULL},
                           .range = *range,
                           .pool = pool,
                           .unit_shift = mpool_lowest_bit(range->unit),
                           .stats = {.struct_size = sizeof heap->stats,
                                     .reserved = range->size,
                                     .peak_reserved = range->size,
                                     .source_maps = range->close != NULL}};
    status = carve(heap);
    if (status != MPOOL_OK) {
        mpool_shadow_destroy(heap->shadow);
        free(heap);
        return status;
    }
    mpool_os_mutex_init(&heap->lock);
    pthread_mutex_lock(&ranges_lock);
    mpool_list_append(&ranges, &heap->link);
    pthread_mutex_unlock(&ranges_lock);
    pool->shape = (mpool_shape_t){.unit = range->unit, .limit = range->size, .fixed = true};
    *module = &heap->module;
    return MPOOL_OK;
}

const mpool_range_t *mpool_range_of(const mpool_t *pool)
{
    return pool->primary.ops.finalize == range_finalize ? &heap_of(pool->primary.module)->range
                                                        : NULL;
}

mpool_status_t mpool_heap_over_range(const mpool_request_t *request, mpool_module_t **module)
{
    mpool_t *pool = request ? mpool_request_pool(request) : NULL;
    if (!pool || !module || !mpool_request_options(request)->base)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "call mpool_heap_over_range from `create`, for a request with a range");
    const mpool_options_t *options = mpool_request_options(request);
    unsigned capabilities = MPOOL_CAN_CPU_ACCESS | MPOOL_CAN_MPI_ALLOC_MEM | MPOOL_CAN_FORK;
    if (pool->host.pool)
        capabilities = pool->host.backend->ops.capabilities;
    else if (options->copy || options->zero)
        capabilities = 0;
    size_t limit = (size_t)mpool_request_number(request, "size", INT64_MAX);
    return mpool_range_create(pool,
                              &(mpool_range_t){.base = options->base,
                                               .size = mpool_min(options->size, limit),
                                               .unit = MPOOL_DEFAULT_ALIGN,
                                               .capabilities = capabilities,
                                               .remedy = limit < options->size
                                                             ? "raise the hint size="
                                                             : "raise the size of its range",
                                               .copy = options->copy,
                                               .zero = options->zero,
                                               .arg = options->arg},
                              module);
}
