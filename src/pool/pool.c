/* What a handle answers by itself, and its segments as its observers hear of them. */
#include "pool/pool.h"

#include "util/log.h"
#include "util/wait.h"

mpool_module_t mpool_empty_module = {.struct_size = sizeof mpool_empty_module};

mpool_status_t mpool_pool_fail_state(const mpool_t *pool, int state)
{
    if (state == MPOOL_POOL_FORKED)
        return MPOOL_FAIL(MPOOL_ERR_FORKED,
                          "this %s pool's memory belongs to the parent process; after fork, use a "
                          "pool of ordinary pages or make a new one",
                          pool->component);
    if (state == MPOOL_POOL_DESTROYED)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "this pool has been destroyed");
    return MPOOL_FAIL(MPOOL_ERR_STATE, "the last mpool_finalize closed this pool; call mpool_init "
                                       "and get a new one");
}

mpool_status_t mpool_pool_enter(mpool_t *pool)
{
    mpool_status_t status = mpool_pool_check(pool, true);
    if (status != MPOOL_OK || !(pool->lingering++ & MPOOL_POOL_SHUT))
        return status;
    mpool_pool_leave(pool);
    return mpool_pool_fail_state(pool, MPOOL_POOL_CLOSED);
}

/* Pinned pages are not ordinary ones, for the pools that lie in them either. */
unsigned mpool_pool_capabilities(const mpool_t *pool)
{
    unsigned capabilities = pool->capabilities;
    while (!mpool_observers_pin(&pool->observers, false)) {
        if (!pool->host)
            return capabilities;
        pool = pool->host;
    }
    return capabilities & ~MPOOL_CAN_FORK;
}

size_t mpool_usable_size(const void *ptr)
{
    mpool_owner_t owner;
    if (!mpool_address_map_find(ptr, NULL, &owner) || owner.pool->state > MPOOL_POOL_RETIRED)
        return 0;
    mpool_module_t *module = owner.pool->module;
    size_t size = 0;
    size_t align = 0;
    return module->inspect && module->inspect(module, ptr, &size, &align) ? size : 0;
}

static mpool_status_t tell(const mpool_owner_t *segment, mpool_event_kind_t kind, void *base,
                           size_t size)
{
    mpool_event_t event = {kind, base, size, segment};
    mpool_status_t status = mpool_observers_tell(&segment->pool->observers, &event);
    if (kind <= MPOOL_EVENT_UNCLAIMING)
        mpool_observers_tell_range(&mpool_process_observers, base, size);
    return status;
}

static void forget(const mpool_owner_t *segment)
{
    mpool_address_map_remove(segment->pool, segment->base);
    tell(segment, MPOOL_EVENT_UNCLAIMED, segment->base, segment->size);
}

/* The map changes before observers are told. A new one lists the map later, so it misses none. */
mpool_status_t mpool_pool_claim(const mpool_owner_t *segment)
{
    mpool_status_t status = mpool_address_map_insert(segment, segment->pool->host);
    if (status == MPOOL_OK &&
        (status = tell(segment, MPOOL_EVENT_CLAIMED, segment->base, segment->size)) != MPOOL_OK) {
        tell(segment, MPOOL_EVENT_REFUSED, segment->base, segment->size);
        forget(segment);
    }
    return status;
}

mpool_status_t mpool_claim(mpool_t *pool, mpool_module_t *module, void *base, size_t size)
{
    if (!pool || !module)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_claim needs the pool and its module");
    return mpool_pool_claim(
        &(mpool_owner_t){.pool = pool, .module = module, .base = base, .size = size});
}

mpool_status_t mpool_unclaim(mpool_t *pool, void *base)
{
    mpool_owner_t segment;
    if (!pool || !mpool_address_map_find(base, pool, &segment) || segment.base != base)
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "no claim of this pool starts at %p", base);
    tell(&segment, MPOOL_EVENT_UNCLAIMING, base, segment.size);
    forget(&segment);
    return MPOOL_OK;
}

/* Either this sees a new observer, or that one sees the count and waits. */
bool mpool_pool_begin_partial_release(mpool_t *pool, bool discards)
{
    pool->partial_releases++;
    if (mpool_may_release() && !mpool_observers_pin(&pool->observers, discards))
        return true;
    mpool_pool_end_partial_release(pool);
    return false;
}

void mpool_pool_end_partial_release(mpool_t *pool)
{
    mpool_count_down(&pool->partial_releases);
}

void mpool_pool_tell_discard(void *base, size_t size)
{
    mpool_observers_tell_range(&mpool_process_observers, base, size);
}

bool mpool_pool_tell_punch(mpool_t *pool, void *base, size_t size)
{
    mpool_owner_t segment;
    bool goes = mpool_address_map_find(base, pool, &segment) &&
                mpool_address_map_add_hole(pool, base, size);
    if (goes)
        tell(&segment, MPOOL_EVENT_PUNCHING, base, size);
    return goes;
}

void *mpool_pool_begin_move(mpool_t *pool, void *base)
{
    void *reservation = mpool_address_map_reserve();
    if (reservation)
        mpool_unclaim(pool, base);
    return reservation;
}

/* An observer that pins came too late to stop the move, and pins the segment itself afterwards. */
void mpool_pool_end_move(void *move, const mpool_owner_t *segment)
{
    if (mpool_address_map_insert_reserved(move, segment) == MPOOL_OK)
        tell(segment, MPOOL_EVENT_CLAIMED, segment->base, segment->size);
    else
        mpool_log(MPOOL_LOG_WARNING,
                  "a pool's range was unmapped before the pool was destroyed: %s",
                  mpool_last_error());
}
