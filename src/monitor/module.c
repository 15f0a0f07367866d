/* A module that allocates nothing: its pool's release callbacks hear what a monitor does. */
#include "base/block.h"
#include "monitor/monitor.h"
#include "pool/resize.h"
#include "util/error.h"

#include <mpool/rcache.h>

#define EXTENSION "base.monitor"

typedef struct {
    mpool_module_t module;
    mpool_monitor_t *monitor;
    mpool_observer_t observer;
} listener_t;

static mpool_status_t pass_on(const mpool_event_t *event, void *pool)
{
    return mpool_observers_tell(&((mpool_t *)pool)->observers, event);
}

static void finalize(mpool_module_t *module)
{
    listener_t *listener = (listener_t *)module;
    mpool_observers_remove(&mpool_process_observers, listener->observer);
    mpool_monitor_leave(listener->monitor, listener->observer);
    mpool_metadata_free(listener);
}

static void *extension(mpool_module_t *module, const char *name, const void *block)
{
    (void)block;
    return strcmp(name, EXTENSION) == 0 ? ((listener_t *)module)->monitor : NULL;
}

mpool_status_t mpool_monitor_create(const mpool_request_t *request, const char *monitor,
                                    mpool_module_t **module)
{
    mpool_monitor_t *named = monitor ? mpool_monitor_named(monitor) : NULL;
    if (!named || !request || (module && !mpool_request_pool(request)))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "call mpool_monitor_create from a component's `query` or "
                          "`create`, with one of " MPOOL_MONITOR_CHOICES);
    if (!module)
        return named->check ? named->check() : MPOOL_OK;
    listener_t *listener = mpool_metadata_alloc(sizeof *listener);
    if (!listener)
        return MPOOL_FAIL_METADATA();
    *listener = (listener_t){{.struct_size = sizeof listener->module,
                              .capabilities = MPOOL_CAN_FORK,
                              .release_memory = mpool_release_needs_nothing,
                              .finalize = finalize,
                              .extension = extension},
                             named,
                             {pass_on, .arg = mpool_request_pool(request)}};
    mpool_status_t status = mpool_monitor_join(named, listener->observer);
    if (status != MPOOL_OK) {
        mpool_metadata_free(listener);
        return status;
    }
    status = mpool_observers_add(&mpool_process_observers, listener->observer);
    if (status == MPOOL_OK)
        *module = &listener->module;
    else
        finalize(&listener->module);
    return status;
}

mpool_status_t mpool_watch(mpool_t *pool, void *base, size_t size)
{
    mpool_status_t status = mpool_pool_resolve(&pool, false);
    if (status != MPOOL_OK)
        return status;
    mpool_monitor_t *monitor = mpool_module_extension(pool->module, EXTENSION, NULL);
    if (!monitor)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "a %s pool watches nothing; use mpool=fake",
                          pool->component);
    if (mpool_monitor_drain(monitor) == MPOOL_UNRELIABLE)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s", monitor->why_unreliable);
    if (size > UINTPTR_MAX - (uintptr_t)base || (size && !mpool_monitor_watch(monitor, base, size)))
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the %s monitor can't watch the %zu bytes at %p; don't keep their "
                          "registration",
                          monitor->name, size, base);
    return MPOOL_OK;
}
