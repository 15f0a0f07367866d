/* A pool that allocates nothing: its release callbacks hear of memory that leaves the process. */
#include "util/param.h"

#include <malloc.h>
#include <mpool/component.h>

#define MONITORS "ompi|ucm|userfaultfd|manual"
#define MONITOR_HELP "How it hears of released memory"
#define MALLOPT_HELP "Tell glibc to keep freed memory, so that registrations last"

static const char *monitor_of(const mpool_request_t *request)
{
    const char *name = mpool_request_hint(request, "monitor");
    return name ? name : mpool_param("mpool_fake_monitor").value;
}

static mpool_status_t query(const mpool_request_t *request)
{
    return mpool_monitor_create(request, monitor_of(request), NULL);
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    mpool_status_t status = mpool_monitor_create(request, monitor_of(request), module);
    if (status == MPOOL_OK &&
        mpool_request_number(request, "mallopt", mpool_param("mpool_fake_mallopt").number)) {
        mallopt(M_TRIM_THRESHOLD, -1);
        mallopt(M_MMAP_MAX, 0);
    }
    return status;
}

/* It has no memory, so none can stand in. */
static unsigned traits(const mpool_request_t *request)
{
    (void)request;
    return 0;
}

static const mpool_option_t params[] = {
    {MPOOL_OPTION("monitor", MPOOL_TYPE_CHOICE, MONITOR_HELP), .default_value = "ucm",
     .choices = MONITORS},
    {MPOOL_OPTION("mallopt", MPOOL_TYPE_BOOL, MALLOPT_HELP), .default_value = "no"},
    {0},
};

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("monitor", MPOOL_TYPE_CHOICE, MONITOR_HELP), .choices = MONITORS},
    {MPOOL_OPTION("mallopt", MPOOL_TYPE_BOOL, MALLOPT_HELP)},
    {0},
};

const mpool_component_t mpool_fake_component = {
    MPOOL_COMPONENT("fake", "Allocates nothing; reports memory that leaves the process", 0),
    .params = params,
    .hints = hints,
    .query = query,
    .create = create,
    .traits = traits};
