/* A pool that allocates nothing: its release callbacks hear of memory that leaves the process. */
#include "base/block.h"
#include "base/params.h"
#include "base/pool.h"
#include "monitor/monitor.h"
#include "util/error.h"

#include <malloc.h>
#include <mpool/rcache.h>
#include <stdlib.h>

#define MONITOR_HELP "How it hears of released memory"
#define MALLOPT_HELP "Tell glibc to keep freed memory, so that registrations last"

typedef struct {
    mpool_module_t module;
    mpool_t *pool;
    mpool_monitor_t *monitor;
} fake_t;

static void pass_on(void *base, size_t size, void *fake)
{
    mpool_listeners_notify(&((fake_t *)fake)->pool->listeners, base, size);
}

static void finalize(mpool_module_t *module)
{
    fake_t *fake = (fake_t *)module;
    mpool_listeners_remove(&mpool_process_listeners, pass_on, fake);
    mpool_monitor_leave(fake->monitor, pass_on, fake);
    free(fake);
}

static mpool_monitor_t *monitor_of(const mpool_request_t *request)
{
    const char *name = mpool_request_hint(request, "monitor");
    return mpool_monitor_named(name ? name : mpool_param("mpool_fake_monitor").value);
}

static mpool_status_t query(const mpool_request_t *request)
{
    const mpool_monitor_t *monitor = monitor_of(request);
    return monitor->check ? monitor->check() : MPOOL_OK;
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    fake_t *fake = malloc(sizeof *fake);
    if (!fake)
        return MPOOL_FAIL_METADATA();
    *fake = (fake_t){{.struct_size = sizeof fake->module,
                      .capabilities = MPOOL_CAN_FORK,
                      .release_memory = mpool_release_needs_nothing,
                      .finalize = finalize},
                     mpool_request_pool(request),
                     monitor_of(request)};
    mpool_status_t status = mpool_monitor_join(fake->monitor, pass_on, fake);
    if (status != MPOOL_OK) {
        free(fake);
        return status;
    }
    status = mpool_listeners_add(&mpool_process_listeners, pass_on, fake);
    if (status != MPOOL_OK) {
        finalize(&fake->module);
        return status;
    }
    if (mpool_request_number(request, "mallopt", mpool_param("mpool_fake_mallopt").number)) {
        mallopt(M_TRIM_THRESHOLD, -1);
        mallopt(M_MMAP_MAX, 0);
    }
    *module = &fake->module;
    return MPOOL_OK;
}

mpool_status_t mpool_watch(mpool_t *pool, void *base, size_t size)
{
    mpool_status_t status = mpool_pool_resolve(&pool, false);
    if (status != MPOOL_OK)
        return status;
    if (pool->primary.ops.finalize != finalize)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "a %s pool watches nothing; use mpool=fake",
                          pool->component);
    mpool_monitor_t *monitor = ((fake_t *)pool->primary.module)->monitor;
    if (!mpool_monitor_settle(monitor))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s", monitor->why_deaf);
    if (size > UINTPTR_MAX - (uintptr_t)base || (size && !mpool_monitor_watch(monitor, base, size)))
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the %s monitor can't watch the %zu bytes at %p; don't keep their "
                          "registration",
                          monitor->name, size, base);
    return MPOOL_OK;
}

static const mpool_option_t params[] = {
    {MPOOL_OPTION("monitor", MPOOL_TYPE_CHOICE, MONITOR_HELP), .default_value = "ucm",
     .choices = MPOOL_MONITOR_CHOICES},
    {MPOOL_OPTION("mallopt", MPOOL_TYPE_BOOL, MALLOPT_HELP), .default_value = "no"},
    {0},
};

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("monitor", MPOOL_TYPE_CHOICE, MONITOR_HELP), .choices = MPOOL_MONITOR_CHOICES},
    {MPOOL_OPTION("mallopt", MPOOL_TYPE_BOOL, MALLOPT_HELP)},
    {0},
};

const mpool_component_t mpool_fake_component = {
    MPOOL_COMPONENT("fake", "Allocates nothing; reports memory that leaves the process", 0),
    .params = params, .hints = hints, .query = query, .create = create};
