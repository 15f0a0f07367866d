/* A registration cache's life: its hints, its monitor, fork, and its end. */
#include "rcache/cache.h"

#include "base/params.h"
#include "base/request.h"
#include "base/runtime.h"
#include "rcache/registrar.h"
#include "util/error.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/os.h"
#include "util/sized.h"
#include "util/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t caches_lock = PTHREAD_MUTEX_INITIALIZER; /* before any cache's */
static mpool_list_t caches = MPOOL_LIST_INIT(caches);

static void lock_for_fork(void)
{
    pthread_mutex_lock(&caches_lock);
    MPOOL_LIST_EACH (at, &caches)
        pthread_mutex_lock(&MPOOL_CONTAINER_OF(at, mpool_rcache_t, link)->lock);
}

static void disown(mpool_region_t *region, void *unused)
{
    (void)unused;
    region->pinned = false;
}

/* The registrations are the parent's: the child must neither use nor end them. */
static void unlock_after_fork(bool in_child)
{
    MPOOL_LIST_EACH (at, &caches) {
        mpool_rcache_t *cache = MPOOL_CONTAINER_OF(at, mpool_rcache_t, link);
        if (in_child) {
            cache->inherited = true;
            cache->unpins_ended = cache->unpins_begun;
            cache->overflowed = true;
            cache->announced++;
        }
        pthread_mutex_unlock(&cache->lock);
    }
    pthread_mutex_unlock(&caches_lock);
}

void mpool_rcache_lock(mpool_rcache_t *cache)
{
    pthread_mutex_lock(&cache->lock);
    if (cache->inherited)
        mpool_regions_each(&cache->regions, disown, NULL);
    cache->inherited = false;
    mpool_rcache_apply_notices(cache);
}

/* Joins the first of these that works, or else none, with one warning. */
static mpool_status_t join_any(mpool_rcache_t *cache, mpool_monitor_t *const *candidates,
                               size_t count, mpool_monitor_t **joined)
{
    static atomic_bool warned;
    char reasons[MPOOL_ERROR_MAX] = "";
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    for (size_t i = 0; i < count; i++) {
        *joined = candidates[i];
        mpool_status_t status =
            *joined == &mpool_userfaultfd_monitor && !mpool_userfaultfd_is_exact()
                ? MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                             "before Linux 5.15 it can miss one of two unmaps at once; "
                             "monitor=userfaultfd accepts that")
                : mpool_monitor_join(*joined, mpool_rcache_hear, cache);
        if (status == MPOOL_OK)
            mpool_error_restore(&saved);
        if (status == MPOOL_OK || status == MPOOL_ERR_NO_MEMORY)
            return status;
        mpool_log(MPOOL_LOG_SELECTION, "monitor %s declines: %s", (*joined)->name,
                  mpool_last_error());
        mpool_text_append(reasons, sizeof reasons, " [%s: %s]", (*joined)->name,
                          mpool_last_error());
    }
    if (!atomic_exchange(&warned, true))
        mpool_log(MPOOL_LOG_WARNING, "no monitor is safe here, so no registration is cached%s",
                  reasons);
    mpool_error_restore(&saved);
    *joined = &mpool_no_monitor;
    return mpool_monitor_join(*joined, mpool_rcache_hear, cache);
}

void mpool_rcache_settle(mpool_rcache_t *cache)
{
    mpool_monitor_t *deaf = cache->monitor;
    if (mpool_monitor_settle(deaf))
        return;
    mpool_monitor_t *next = &mpool_userfaultfd_monitor;
    bool may_try = cache->may_switch_monitor && deaf != next;
    bool joined = join_any(cache, &(mpool_monitor_t *){next}, may_try, &next) == MPOOL_OK;
    mpool_rcache_lock(cache);
    cache->stats.invalidations +=
        mpool_rcache_drop_range(cache, 0, mpool_rcache_end_of(NULL, SIZE_MAX));
    bool switched =
        joined && atomic_compare_exchange_strong(&cache->monitor, &(mpool_monitor_t *){deaf}, next);
    mpool_rcache_unlock(cache);
    if (joined)
        mpool_monitor_leave(switched ? deaf : next, mpool_rcache_hear, cache);
}

static uint64_t limit_of(const mpool_hints_t *hints, const char *key, const char *param)
{
    const mpool_hint_t *hint = mpool_hints_find(hints, key);
    return (uint64_t)(hint ? hint->value.number : mpool_param(param).number);
}

/* `*monitor` stays NULL for "auto". */
static mpool_status_t read_hints(mpool_rcache_t *cache, const char *text, mpool_monitor_t **monitor)
{
    static mpool_option_t rows[] = {
        {MPOOL_OPTION("monitor", MPOOL_TYPE_CHOICE, ""), .choices = MPOOL_MONITOR_CHOICES "|auto"},
        {MPOOL_OPTION("max_regions", MPOOL_TYPE_SIZE, "")},
        {MPOOL_OPTION("max_bytes", MPOOL_TYPE_SIZE, "")}};
    mpool_status_t status = mpool_runtime_enter();
    if (status != MPOOL_OK)
        return status;
    mpool_hints_t hints;
    status = mpool_hints_read(text ? text : "", &(mpool_option_table_t){rows, MPOOL_COUNT_OF(rows)},
                              &hints);
    if (status == MPOOL_OK) {
        const mpool_hint_t *named = mpool_hints_find(&hints, "monitor");
        *monitor = mpool_monitor_named(named ? mpool_hint_spelling(named)
                                             : mpool_param("mpool_base_rcache_monitor").value);
        cache->max_regions = limit_of(&hints, "max_regions", "mpool_base_rcache_max_regions");
        cache->max_bytes = limit_of(&hints, "max_bytes", "mpool_base_rcache_max_bytes");
    }
    mpool_runtime_unlock();
    return status;
}

static mpool_status_t start_listening(mpool_rcache_t *cache, mpool_monitor_t *monitor)
{
    static mpool_monitor_t *const automatic[] = {&mpool_ucm_monitor, &mpool_userfaultfd_monitor};
    cache->may_switch_monitor = !monitor;
    mpool_status_t status = monitor
                                ? mpool_monitor_join(monitor, mpool_rcache_hear, cache)
                                : join_any(cache, automatic, MPOOL_COUNT_OF(automatic), &monitor);
    if (status != MPOOL_OK)
        return status;
    cache->monitor = monitor;
    status = mpool_listeners_add(&mpool_process_listeners, mpool_rcache_hear, cache);
    if (status != MPOOL_OK)
        mpool_monitor_leave(monitor, mpool_rcache_hear, cache);
    return status;
}

static mpool_rcache_t *new_cache(void)
{
    mpool_rcache_t *cache = aligned_alloc(MPOOL_CACHE_LINE, sizeof *cache);
    if (!cache)
        return NULL;
    memset(cache, 0, sizeof *cache);
    size_t cpus = mpool_min((size_t)sysconf(_SC_NPROCESSORS_CONF), MPOOL_MOST_SHARDS);
    cache->regions.shard_count = 2U << mpool_highest_bit(mpool_max(cpus, 2) - 1);
    cache->tree.root = cache->root;
    cache->tree.root_shift = MPOOL_RADIX_PAGE_SHIFT;
    mpool_os_mutex_init(&cache->lock);
    return cache;
}

mpool_status_t mpool_rcache_create(const char *hints, const mpool_registrar_t *registrar,
                                   mpool_rcache_t **cache)
{
    static const mpool_fork_hooks_t fork_hooks = {lock_for_fork, unlock_after_fork};
    if (!cache)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the place for the new cache's handle is NULL");
    mpool_rcache_t *made = new_cache();
    if (!made)
        return MPOOL_FAIL_METADATA();
    mpool_monitor_t *monitor = NULL;
    mpool_status_t status = mpool_registrar_read(&made->registrar, registrar);
    if (status == MPOOL_OK)
        status = read_hints(made, hints, &monitor);
    if (status == MPOOL_OK)
        status = mpool_fork_watch(MPOOL_LAYER_RCACHES, &fork_hooks);
    if (status == MPOOL_OK)
        status = start_listening(made, monitor);
    if (status != MPOOL_OK) {
        free(made);
        return status;
    }
    pthread_mutex_lock(&caches_lock);
    mpool_list_append(&caches, &made->link);
    pthread_mutex_unlock(&caches_lock);
    *cache = made;
    return MPOOL_OK;
}

typedef struct {
    const mpool_regions_t *regions;
    size_t held;
} census_t;

static void count_held(mpool_region_t *region, void *arg)
{
    census_t *census = arg;
    census->held += mpool_region_is_held(census->regions, region);
}

static mpool_status_t fail_null(void)
{
    return MPOOL_FAIL(MPOOL_ERR_INVALID, "the registration cache is NULL");
}

mpool_status_t mpool_rcache_destroy(mpool_rcache_t *cache)
{
    if (!cache)
        return fail_null();
    census_t census = {&cache->regions, 0};
    mpool_rcache_lock(cache);
    mpool_regions_each(&cache->regions, count_held, &census);
    if (!census.held)
        mpool_rcache_drop_range(cache, 0, mpool_rcache_end_of(NULL, SIZE_MAX));
    mpool_rcache_unlock(cache);
    if (census.held)
        return MPOOL_FAIL(MPOOL_ERR_BUSY, "%zu regions are still held; put them first",
                          census.held);

    mpool_listeners_remove(&mpool_process_listeners, mpool_rcache_hear, cache);
    mpool_monitor_leave(cache->monitor, mpool_rcache_hear, cache);
    pthread_mutex_lock(&caches_lock);
    mpool_list_remove(&cache->link);
    pthread_mutex_unlock(&caches_lock);
    mpool_radix_destroy(&cache->tree);
    mpool_regions_destroy(&cache->regions);
    free(cache->order.entries);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
    return MPOOL_OK;
}

mpool_status_t mpool_rcache_invalidate(mpool_rcache_t *cache, void *base, size_t size)
{
    if (!cache)
        return fail_null();
    mpool_rcache_lock(cache);
    cache->stats.invalidations +=
        mpool_rcache_drop_range(cache, (uintptr_t)base, mpool_rcache_end_of(base, size));
    mpool_rcache_unlock(cache);
    return MPOOL_OK;
}

mpool_status_t mpool_rcache_get_stats(mpool_rcache_t *cache, mpool_rcache_stats_t *stats)
{
    if (!cache)
        return fail_null();
    mpool_rcache_settle(cache);
    mpool_rcache_lock(cache);
    mpool_rcache_stats_t ours = cache->stats;
    ours.monitor = MPOOL_LOAD(cache->monitor)->name;
    ours.regions = cache->order.count;
    mpool_rcache_unlock(cache);
    for (size_t shard = 0; shard < MPOOL_MOST_SHARDS; shard++)
        ours.hits += MPOOL_LOAD(cache->hits[shard].count);
    return mpool_sized_write(stats, &ours, sizeof ours, "mpool_rcache_stats_t");
}
