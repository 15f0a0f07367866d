#include "pool/resize.h"

#include "util/block_errors.h"
#include "util/wait.h"

#include <string.h>

static mpool_status_t copy(mpool_module_t *module, void *to, const void *from, size_t size)
{
    if (!module->copy) {
        memcpy(to, from, size); // NOLINT(clang-analyzer-core.NonNullParamChecker)
        return MPOOL_OK;
    }
    MPOOL_DEFER_CANCELLATION;
    return module->copy(module, to, from, size);
}

mpool_status_t mpool_move(mpool_module_t *module, void *block, size_t size, unsigned flags,
                          void **moved)
{
    size_t old_size = 0;
    size_t align = 0;
    if (!module->inspect(module, block, &old_size, &align))
        return MPOOL_FAIL_NOT_A_BLOCK(block);
    /* Before the target is allocated, so that a full pool gives the same answer. */
    if (!module->copy && !(module->capabilities & MPOOL_CAN_CPU_ACCESS))
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the block can't grow in place, and this pool has no way to copy it");
    void *target = NULL;
    mpool_status_t status = module->alloc(module, size, align, flags, &target);
    if (status != MPOOL_OK)
        return status;
    status = copy(module, target, block, mpool_min(size, old_size));
    if (status == MPOOL_OK)
        status = module->free(module, block);
    if (status == MPOOL_OK)
        *moved = target;
    else
        module->free(module, target);
    return status;
}

mpool_status_t mpool_resize_or(mpool_module_t *module, void *block, size_t size, void **resized,
                               mpool_status_t (*move)(mpool_module_t *, void *, size_t, void **))
{
    bool in_place = false;
    mpool_status_t status = module->resize(module, block, size, &in_place);
    if (status == MPOOL_OK && !in_place) {
        mpool_saved_error_t saved = mpool_error_save();
        status = move(module, block, size, resized);
        /* The attempt emptied the caches, one of which may have held the block's neighbour. */
        if (status == MPOOL_ERR_NO_MEMORY)
            module->resize(module, block, size, &in_place);
        status = mpool_error_conclude(saved, in_place ? MPOOL_OK : status);
    }
    if (in_place)
        *resized = block;
    return status;
}

static mpool_status_t move_plainly(mpool_module_t *module, void *block, size_t size, void **moved)
{
    return mpool_move(module, block, size, 0, moved);
}

mpool_status_t mpool_resize_or_move(mpool_module_t *module, void *block, size_t size,
                                    void **resized)
{
    return mpool_resize_or(module, block, size, resized, move_plainly);
}
