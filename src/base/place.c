/* The calls that place pages which someone else mapped. */
#include "base/block.h"
#include "pages/steering.h"
#include "util/error.h"
#include "util/os.h"

#include <mpool/placement.h>

static mpool_status_t resolve(mpool_t **pool, bool retired_too)
{
    mpool_status_t status = mpool_pool_resolve(pool, retired_too);
    if (status == MPOOL_OK && (!(*pool)->module->place || !(*pool)->module->unplace))
        return MPOOL_FAIL_UNSUPPORTED(*pool, "placing pages that exist; allocate from it");
    return status;
}

mpool_status_t mpool_place(mpool_t *pool, void *base, size_t size)
{
    MPOOL_DEFER_CANCELLATION;
    if (!base || !size || ((uintptr_t)base | size) % mpool_os_page_size())
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "the %zu bytes at %p are not whole pages; round both to %zu", size, base,
                          mpool_os_page_size());
    mpool_status_t status = resolve(&pool, false);
    return status == MPOOL_OK ? mpool_error_adopt(pool->module->place(pool->module, base, size, 0),
                                                  pool->component)
                              : status;
}

mpool_status_t mpool_unplace(mpool_t *pool, void *base, size_t size)
{
    MPOOL_DEFER_CANCELLATION;
    if (!pool && !(pool = mpool_find(base)))
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "%p is in no pool, so it is not placed", base);
    mpool_status_t status = resolve(&pool, true);
    if (status != MPOOL_OK)
        return status;
    pool->lingering++;
    status = mpool_error_adopt(pool->module->unplace(pool->module, base, size), pool->component);
    pool->lingering--;
    return status;
}

static mpool_status_t set_policy(void *arg, void *base, size_t size)
{
    MPOOL_DEFER_CANCELLATION;
    const mpool_t *pool = arg;
    return mpool_error_adopt(pool->module->place(pool->module, base, size, MPOOL_PLACE_POLICY_ONLY),
                             pool->component);
}

mpool_status_t mpool_place_ahead(mpool_t *pool, size_t size, void (*map)(void *arg), void *arg)
{
    mpool_policy_t policy;
    mpool_status_t status = resolve(&pool, false);
    if (status == MPOOL_OK)
        status = mpool_steering_learn(size, set_policy, pool, &policy);
    if (status == MPOOL_OK && map)
        mpool_steering_call(&policy, map, arg);
    return status;
}
