#include "mpool_gpu/pool.h"

#include "base/block.h"
#include "base/pool.h"
#include "util/callout.h"
#include "util/error.h"

#include <stdlib.h>

/* Other threads may keep taking what comes back; past this, the pool really is too small. */
#define MOST_WAITS 64

static mpool_gpu_pool_t *gpu_of(void *module)
{
    return module;
}

/* Allocates, or resizes `block`; when memory is short, waits for what streams have freed. */
static mpool_status_t obtain(mpool_gpu_pool_t *gpu, void *block, size_t size, size_t align,
                             unsigned flags, void **result)
{
    mpool_module_t *heap = gpu->heap;
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    mpool_pending_collect(&gpu->pending);
    for (unsigned round = 0;; round++) {
        uint64_t collected = gpu->pending.collected;
        mpool_status_t status = block ? heap->realloc(heap, block, size, result)
                                      : heap->alloc(heap, size, align, flags, result);
        if (status == MPOOL_OK)
            mpool_error_restore(&saved);
        if (status != MPOOL_ERR_NO_MEMORY || round == MOST_WAITS)
            return status;
        mpool_pending_wait(&gpu->pending);
        mpool_await_others(&gpu->pending.in_transit);
        if (gpu->pending.collected == collected)
            return status;
    }
}

static mpool_status_t gpu_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block)
{
    return obtain(gpu_of(module), NULL, size, align, flags, block);
}

static mpool_status_t gpu_realloc(mpool_module_t *module, void *block, size_t size, void **resized)
{
    return mpool_pending_has(&gpu_of(module)->pending, block)
               ? mpool_fail_not_a_block(block)
               : obtain(gpu_of(module), block, size, 0, 0, resized);
}

static mpool_status_t gpu_resize(mpool_module_t *module, void *block, size_t size, bool *resized)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    return mpool_pending_has(&gpu->pending, block)
               ? mpool_fail_not_a_block(block)
               : gpu->heap->resize(gpu->heap, block, size, resized);
}

static mpool_status_t gpu_free(mpool_module_t *module, void *block)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    return mpool_pending_has(&gpu->pending, block) ? mpool_fail_not_a_block(block)
                                                   : gpu->heap->free(gpu->heap, block);
}

static bool gpu_inspect(mpool_module_t *module, const void *block, size_t *size, size_t *align)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    return !mpool_pending_has(&gpu->pending, block) &&
           gpu->heap->inspect(gpu->heap, block, size, align);
}

static mpool_status_t gpu_lend(mpool_module_t *module, void *base, size_t size, bool lent,
                               void **block)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    mpool_status_t status = gpu->heap->lend(gpu->heap, base, size, lent, block);
    return status == MPOOL_OK && mpool_pending_has(&gpu->pending, *block)
               ? mpool_fail_not_in_one_block(base, size)
               : status;
}

static mpool_status_t gpu_trim(mpool_module_t *module)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    mpool_pending_wait(&gpu->pending);
    return gpu->heap->trim(gpu->heap);
}

static void gpu_stats(mpool_module_t *module, mpool_stats_t *stats)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    gpu->heap->stats(gpu->heap, stats);
    mpool_pending_count(&gpu->pending, stats);
}

static mpool_status_t gpu_copy(void *module, void *to, const void *from, size_t size)
{
    return mpool_gpu_copy(&gpu_of(module)->memory, to, from, size);
}

static mpool_status_t gpu_zero(void *module, void *block, size_t size)
{
    return mpool_gpu_zero(&gpu_of(module)->memory, block, size);
}

static void gpu_finalize(mpool_module_t *module)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    mpool_pending_destroy(&gpu->pending);
    gpu->heap->finalize(gpu->heap);
    mpool_gpu_memory_close(&gpu->memory);
    free(gpu);
}

void mpool_gpu_pool_wrap(mpool_gpu_pool_t *gpu, mpool_t *pool)
{
    gpu->module = (mpool_module_t){.struct_size = sizeof gpu->module,
                                   .capabilities = gpu->heap->capabilities,
                                   .default_align = gpu->heap->default_align,
                                   .alloc = gpu_alloc,
                                   .realloc = gpu_realloc,
                                   .free = gpu_free,
                                   .release_memory = mpool_release_needs_nothing,
                                   .finalize = gpu_finalize,
                                   .inspect = gpu_inspect,
                                   .trim = gpu_trim,
                                   .stats = gpu_stats,
                                   .lend = gpu_lend,
                                   .resize = gpu_resize,
                                   .copy = gpu_copy,
                                   .zero = gpu_zero};
    mpool_pending_init(&gpu->pending, &gpu->memory.device, gpu->heap);
    pool->inner = gpu->heap;
    pool->on_device = gpu->memory.type != MPOOL_GPU_HOST;
    gpu->pool = pool;
}

mpool_status_t mpool_gpu_pool_of(mpool_t *pool, const void *ptr, mpool_gpu_pool_t **gpu)
{
    if (!pool && ptr && !(pool = mpool_find(ptr)))
        return mpool_fail_not_a_block(ptr);
    mpool_status_t status = mpool_pool_resolve(&pool, ptr != NULL);
    if (status != MPOOL_OK)
        return status;
    if (pool->primary.ops.finalize != gpu_finalize || pool->fallback.module)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "this %s pool has no streams or exports; use type=cuda:device, without "
                          "fallback=yes",
                          pool->component);
    *gpu = gpu_of(pool->primary.module);
    return MPOOL_OK;
}
