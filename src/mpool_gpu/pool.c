#include "mpool_gpu/pool.h"

#include "util/block_errors.h"

#define EXTENSION "gpu.pool"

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
    mpool_saved_error_t saved = mpool_error_save();
    mpool_pending_collect(&gpu->pending);
    for (unsigned round = 0;; round++) {
        uint64_t collected = gpu->pending.collected;
        mpool_status_t status = block ? heap->realloc(heap, block, size, result)
                                      : heap->alloc(heap, size, align, flags, result);
        if (status != MPOOL_ERR_NO_MEMORY || round == MOST_WAITS)
            return mpool_error_conclude(saved, status);
        mpool_pending_wait(&gpu->pending);
        mpool_wait_unless_called_out(mpool_others_are_done, &gpu->pending.in_transit,
                                     MPOOL_PATIENCE);
        if (gpu->pending.collected == collected)
            return mpool_error_conclude(saved, status);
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
               ? MPOOL_FAIL_NOT_A_BLOCK(block)
               : obtain(gpu_of(module), block, size, 0, 0, resized);
}

static mpool_status_t gpu_resize(mpool_module_t *module, void *block, size_t size, bool *resized)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    return mpool_pending_has(&gpu->pending, block)
               ? MPOOL_FAIL_NOT_A_BLOCK(block)
               : gpu->heap->resize(gpu->heap, block, size, resized);
}

static mpool_status_t gpu_free(mpool_module_t *module, void *block)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    return mpool_pending_has(&gpu->pending, block) ? MPOOL_FAIL_NOT_A_BLOCK(block)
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
               ? MPOOL_FAIL_NOT_IN_ONE_BLOCK(base, size)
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

/* From the heap; when that is full, behind another stream's event; last, by waiting on the host. */
static MPOOL_NOINLINE mpool_status_t take_new(mpool_gpu_pool_t *gpu, size_t size, size_t align,
                                              mpool_stream_t stream, void **block)
{
    mpool_saved_error_t saved = mpool_error_save();
    mpool_pending_collect(&gpu->pending);
    mpool_status_t status = gpu->heap->alloc(gpu->heap, size, align, 0, block);
    if (status == MPOOL_ERR_NO_MEMORY) {
        *block = mpool_pending_borrow(&gpu->pending, size, align, stream);
        status = *block ? MPOOL_OK : obtain(gpu, NULL, size, align, 0, block);
    }
    return mpool_error_conclude(saved, status);
}

/* In both of these, `stream` is a mpool_stream_t and its context is current. The caller zeroes. */
static mpool_status_t gpu_stream_alloc(mpool_module_t *module, size_t size, size_t align,
                                       unsigned flags, void *stream, void **block)
{
    (void)flags;
    mpool_gpu_pool_t *gpu = gpu_of(module);
    mpool_stream_t on = *(mpool_stream_t *)stream;
    *block = size <= SIZE_MAX / 2 ? mpool_pending_reuse(&gpu->pending, size, align, on) : NULL;
    return *block ? MPOOL_OK : take_new(gpu, size, align, on, block);
}

static mpool_status_t gpu_stream_free(mpool_module_t *module, void *block, void *stream)
{
    return mpool_pending_add(&gpu_of(module)->pending, block, *(mpool_stream_t *)stream);
}

static void *gpu_extension(mpool_module_t *module, const char *name, const void *block)
{
    (void)block;
    return strcmp(name, EXTENSION) == 0 ? module : NULL;
}

static void gpu_finalize(mpool_module_t *module)
{
    mpool_gpu_pool_t *gpu = gpu_of(module);
    mpool_pending_destroy(&gpu->pending);
    gpu->heap->finalize(gpu->heap);
    mpool_gpu_memory_close(&gpu->memory);
    mpool_metadata_free(gpu);
}

void mpool_gpu_pool_wrap(mpool_gpu_pool_t *gpu)
{
    gpu->module = (mpool_module_t){.struct_size = sizeof gpu->module,
                                   .alloc = gpu_alloc,
                                   .realloc = gpu_realloc,
                                   .free = gpu_free,
                                   .finalize = gpu_finalize,
                                   .inspect = gpu_inspect,
                                   .trim = gpu_trim,
                                   .stats = gpu_stats,
                                   .lend = gpu_lend,
                                   .resize = gpu_resize,
                                   .stream_alloc = gpu_stream_alloc,
                                   .stream_free = gpu_stream_free,
                                   .extension = gpu_extension,
                                   .inner = gpu->heap,
                                   .bypass_on_hit = true};
    mpool_pending_init(&gpu->pending, &gpu->memory.device, gpu->heap);
}

mpool_status_t mpool_gpu_pool_of(mpool_t *pool, const void *ptr, mpool_module_t **top,
                                 mpool_gpu_pool_t **gpu)
{
    mpool_status_t status = mpool_pool_module(pool, ptr, top);
    if (status != MPOOL_OK)
        return status;
    *gpu =
        (*top)->stream_alloc && (*top)->extension ? (*top)->extension(*top, EXTENSION, ptr) : NULL;
    if (*gpu)
        return MPOOL_OK;
    return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                      "this %s pool has no streams or exports; use type=cuda:device, without "
                      "fallback=yes",
                      mpool_component_name(pool || !ptr ? pool : mpool_find(ptr)));
}
