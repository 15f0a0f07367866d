/* Pools from their making to their end. */
#include "base/audit.h"
#include "base/backend.h"
#include "base/nesting.h"
#include "base/report.h"
#include "base/request.h"
#include "base/runtime.h"
#include "util/error.h"
#include "util/os.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A stale handle gets an error until this many more pools have ended. */
#define HANDLES_KEPT 256

/* One spelling of a shared pool's hints. */
typedef struct {
    const char *hints;
    mpool_t *pool;
} alias_t;

_Atomic(mpool_t *) mpool_default_pool;

/* Under the runtime lock. Pools are listed oldest first, so a host comes before its guests. */
static mpool_list_t pools = MPOOL_LIST_INIT(pools);
static mpool_list_t ended = MPOOL_LIST_INIT(ended);
static size_t ended_count;
static void *aliases;

static mpool_t *pool_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, mpool_t, link);
}

static mpool_t *new_handle(void)
{
    mpool_t *pool = NULL;
    struct mpool_listener *listeners = NULL;
    if (ended_count > HANDLES_KEPT) {
        pool = pool_of(ended.next);
        mpool_list_remove(&pool->link);
        ended_count--;
        listeners = pool->listeners.first;
    } else if (!(pool = aligned_alloc(MPOOL_CACHE_LINE,
                                      mpool_round_up(sizeof *pool, MPOOL_CACHE_LINE)))) {
        return NULL;
    }
    *pool = (mpool_t){.cache_slot = MPOOL_NO_SLOT, .component = ""};
    pool->listeners.first = listeners;
    mpool_list_append(&pools, &pool->link);
    return pool;
}

static void set_state(mpool_t *pool, mpool_pool_state_t state)
{
    pool->state = (int)state;
    pool->cache_slot = MPOOL_NO_SLOT;
}

/* Runs the release callbacks for the last time, so it is best called without the lock. */
static void close_modules(mpool_t *pool)
{
    mpool_audit_prepare_end(pool);
    mpool_backends_close(pool);
    mpool_audit_end(pool);
    mpool_listeners_clear(&pool->listeners);
    const mpool_observer_t *observer = pool->observer;
    if (observer)
        observer->closed(pool);
}

static void recycle_handle(mpool_t *pool)
{
    mpool_nesting_detach(pool, &pools);
    free(pool->hints);
    pool->hints = NULL;
    mpool_list_remove(&pool->link);
    mpool_list_append(&ended, &pool->link);
    ended_count++;
}

static void discard_pool(mpool_t *pool)
{
    set_state(pool, MPOOL_POOL_DESTROYED);
    close_modules(pool);
    recycle_handle(pool);
}

static mpool_status_t make_pool(mpool_request_t *request, mpool_t **pool)
{
    mpool_t *made = new_handle();
    if (!made)
        return MPOOL_FAIL_METADATA();
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    made->hints = strdup(request->canonical);
    mpool_status_t status =
        made->hints ? mpool_nesting_attach(made, &request->options) : MPOOL_FAIL_METADATA();
    if (status == MPOOL_OK)
        status = mpool_backends_open(made, request);
    if (status == MPOOL_OK)
        status = mpool_audit_start(made);
    if (status != MPOOL_OK) {
        discard_pool(made);
        return status;
    }
    made->default_align = made->primary.ops.default_align;
    mpool_error_restore(&saved);
    *pool = made;
    return MPOOL_OK;
}

static int compare_aliases(const void *a, const void *b)
{
    return strcmp(((const alias_t *)a)->hints, ((const alias_t *)b)->hints);
}

static mpool_t *find_alias(const char *hints)
{
    alias_t *const *found = tfind(&(alias_t){.hints = hints}, &aliases, compare_aliases);
    return found ? (*found)->pool : NULL;
}

static bool add_alias(const char *hints, mpool_t *pool)
{
    alias_t *alias = malloc(sizeof *alias + strlen(hints) + 1);
    if (!alias)
        return false;
    stpcpy((char *)(alias + 1), hints);
    *alias = (alias_t){(char *)(alias + 1), pool};
    alias_t *const *added = tsearch(alias, &aliases, compare_aliases);
    if (!added || *added != alias)
        free(alias);
    return added != NULL;
}

static mpool_status_t share(mpool_request_t *request, mpool_t **pool)
{
    /* "" stands for the default hints, so a pool without any needs another name. */
    const char *name = request->canonical[0] ? request->canonical : "fallback=no";
    *pool = find_alias(name);
    if (*pool)
        return MPOOL_OK;
    mpool_status_t status = make_pool(request, pool);
    if (status != MPOOL_OK)
        return status;
    (*pool)->shared = true;
    if (add_alias(name, *pool))
        return MPOOL_OK;
    discard_pool(*pool);
    return MPOOL_FAIL_METADATA();
}

static mpool_status_t enter_for(mpool_t **pool)
{
    return pool ? mpool_runtime_enter()
                : MPOOL_FAIL(MPOOL_ERR_INVALID, "the place for the new pool's handle is NULL");
}

mpool_status_t mpool_lookup(const char *hints, mpool_t **pool)
{
    mpool_status_t status = enter_for(pool);
    if (status != MPOOL_OK)
        return status;
    hints = hints ? hints : "";
    mpool_t *found = find_alias(hints);
    if (!found) {
        mpool_request_t *request = NULL;
        status = mpool_request_new(hints, NULL, &request);
        if (status == MPOOL_OK && (status = share(request, &found)) == MPOOL_OK)
            add_alias(hints, found); /* only a shortcut */
        free(request);
    }
    if (status == MPOOL_OK) {
        *pool = found;
        if (!*hints)
            MPOOL_RELEASE(mpool_default_pool, found);
    }
    mpool_runtime_unlock();
    return status;
}

mpool_status_t mpool_create(const char *hints, const mpool_options_t *options, mpool_t **pool)
{
    mpool_status_t status = enter_for(pool);
    if (status != MPOOL_OK)
        return status;
    mpool_request_t *request = NULL;
    status = mpool_request_new(hints, options, &request);
    if (status == MPOOL_OK)
        status = make_pool(request, pool);
    free(request);
    mpool_runtime_unlock();
    return status;
}

mpool_status_t mpool_pool_resolve(mpool_t **pool, bool retired_too)
{
    if (!*pool) {
        mpool_t *made = MPOOL_ACQUIRE(mpool_default_pool);
        mpool_status_t status = made ? MPOOL_OK : mpool_lookup(NULL, &made);
        if (status != MPOOL_OK)
            return status;
        *pool = made;
    }
    int state = MPOOL_ACQUIRE((*pool)->state);
    if (MPOOL_LIKELY(state == MPOOL_POOL_OPEN) || (state == MPOOL_POOL_RETIRED && retired_too))
        return MPOOL_OK;
    if (state == MPOOL_POOL_FORKED)
        return MPOOL_FAIL(MPOOL_ERR_FORKED,
                          "this %s pool's memory belongs to the parent process; after fork, use a "
                          "pool of ordinary pages or make a new one",
                          (*pool)->component);
    if (state == MPOOL_POOL_DESTROYED)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "this pool has been destroyed");
    return MPOOL_FAIL(MPOOL_ERR_STATE, "the last mpool_finalize closed this pool; call mpool_init "
                                       "and get a new one");
}

static mpool_status_t check_destroy(mpool_t *pool, unsigned flags)
{
    if (pool->shared)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "a shared pool can't be destroyed; use mpool_trim, or "
                                             "make a private one with mpool_create");
    mpool_status_t status = mpool_pool_resolve(&pool, true);
    if (status != MPOOL_OK)
        return status;
    if (pool->guests)
        return MPOOL_FAIL(MPOOL_ERR_BUSY,
                          "%u other pools lie in this pool's blocks; destroy them first",
                          (unsigned)pool->guests);
    uint64_t live = mpool_pool_stats(pool).live_blocks;
    if (live && !(flags & MPOOL_DESTROY_FORCE))
        return MPOOL_FAIL(
            MPOOL_ERR_BUSY,
            "the pool has %" PRIu64 " live blocks; free them, or pass MPOOL_DESTROY_FORCE", live);
    return MPOOL_OK;
}

mpool_status_t mpool_destroy(mpool_t *pool, unsigned flags)
{
    if (!pool || (flags & ~MPOOL_DESTROY_FORCE))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "mpool_destroy needs a pool from mpool_create, and known flags");
    mpool_runtime_lock();
    for (unsigned rounds = 0; pool->being_finalized; mpool_runtime_lock()) {
        mpool_runtime_unlock();
        mpool_os_back_off(&rounds);
    }
    bool closed_already = pool->state == MPOOL_POOL_CLOSED && !pool->shared;
    mpool_status_t status = closed_already ? MPOOL_OK : check_destroy(pool, flags);
    if (status == MPOOL_OK) {
        mpool_report_pool(pool);
        set_state(pool, MPOOL_POOL_DESTROYED);
    }
    mpool_runtime_unlock();
    if (status != MPOOL_OK || closed_already)
        return status;

    close_modules(pool);
    mpool_runtime_lock();
    recycle_handle(pool);
    mpool_runtime_unlock();
    return MPOOL_OK;
}

/* Unlocked, since it waits for other threads' release callbacks, and those may call mpool. */
static void close_or_retire(mpool_t *pool)
{
    bool is_empty = mpool_pool_stats(pool).live_blocks == 0 && !pool->guests;
    set_state(pool, is_empty ? MPOOL_POOL_CLOSED : MPOOL_POOL_RETIRED);
    pool->being_finalized = true;
    mpool_runtime_unlock();
    if (is_empty)
        close_modules(pool);
    else
        mpool_pool_trim(pool);
    mpool_runtime_lock();
    pool->being_finalized = false;
}

void mpool_pools_close(void)
{
    MPOOL_RELEASE(mpool_default_pool, NULL);
    tdestroy(aliases, free);
    aliases = NULL;
    mpool_pools_each(mpool_report_pool);
    for (mpool_list_t *at = pools.prev, *older = NULL; at != &pools; at = older) {
        mpool_t *pool = pool_of(at);
        bool is_due = pool->state <= MPOOL_POOL_RETIRED && !pool->being_finalized;
        if (is_due)
            close_or_retire(pool);
        older = at->prev; /* not before: a callback may have destroyed that one */
        if (is_due && pool->state == MPOOL_POOL_CLOSED)
            recycle_handle(pool);
    }
}

void mpool_pools_each(void (*visit)(mpool_t *pool))
{
    MPOOL_LIST_EACH (at, &pools)
        visit(pool_of(at));
}

static void disown_unless_forkable(mpool_t *pool)
{
    mpool_listeners_after_fork(&pool->listeners);
    pool->being_finalized = false;
    bool usable = pool->state == MPOOL_POOL_OPEN || pool->state == MPOOL_POOL_RETIRED;
    if (usable && (!(mpool_pool_capabilities(pool) & MPOOL_CAN_FORK) ||
                   (pool->host.pool && pool->host.pool->state == MPOOL_POOL_FORKED)))
        set_state(pool, MPOOL_POOL_FORKED);
    const mpool_observer_t *observer = pool->observer;
    if (observer)
        observer->disowned(pool);
}

/*
 * The child lacks scarce memory. Its claims stay, as do those of a pool that was ending, so nothing
 * else may get those addresses.
 */
static void hold_if_disowned(const mpool_owner_t *owner)
{
    if (owner->pool->state >= MPOOL_POOL_FORKED)
        mpool_os_hold_addresses(owner->base, owner->size);
}

void mpool_pools_after_fork(void)
{
    mpool_listeners_after_fork(&mpool_process_listeners);
    mpool_pools_each(disown_unless_forkable);
    mpool_address_map_each(hold_if_disowned);
}
