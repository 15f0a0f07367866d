/* Puts the library together: the one place that names every component and every part's table. */
#include "base/report.h"
#include "base/runtime.h"
#include "base/summary.h"
#include "bridge_malloc/params.h"
#include "bridge_mpi/params.h"
#include "heap/heap.h"
#include "init/builtin.h"
#include "layer/audit/audit.h"
#include "pages/pages.h"
#include "rcache/cache.h"
#include "symheap/symheap_internal.h"
#include "util/error.h"
#include "util/launcher.h"

static const mpool_option_t *const param_tables[] = {
    mpool_audit_params,   mpool_bridge_mpi_params,    mpool_heap_params,
    mpool_symheap_params, mpool_rcache_params,        mpool_report_params,
    mpool_pages_params,   mpool_bridge_malloc_params, NULL};

/* For a component without `traits`, as all of the first release are: what its hints suggest. */
static unsigned assumed_traits(const mpool_request_t *request, const mpool_option_t *hints)
{
    const char *type = mpool_request_hint(request, "type");
    const char *device_kind = type ? strchr(type, ':') : NULL;
    if (mpool_option_find(hints, "monitor") || mpool_option_find(hints, "mallopt"))
        return MPOOL_TRAIT_HOST_MEMORY;
    bool on_device =
        device_kind ? strcmp(device_kind, ":host") != 0
                    : mpool_option_find(hints, "device") || mpool_option_find(hints, "shareable");
    return on_device ? 0 : MPOOL_TRAIT_HOST_MEMORY | MPOOL_TRAIT_MAY_FALL_BACK;
}

mpool_status_t mpool_init(void)
{
    static const mpool_builtins_t builtins = {mpool_builtin_components, param_tables,
                                              assumed_traits};
    return mpool_runtime_open(&builtins);
}

mpool_status_t mpool_component_register(const mpool_component_t *component)
{
    for (size_t i = 0; component && component->name && mpool_builtin_components[i]; i++) {
        if (strcmp(component->name, mpool_builtin_components[i]->name) == 0)
            return MPOOL_FAIL(MPOOL_ERR_INVALID, "%s is the name of a built-in component",
                              component->name);
    }
    return mpool_runtime_register(component);
}

/* A program under mpool_run gets its report even if nothing in it ever started mpool. */
__attribute__((destructor)) static void report_at_exit(void)
{
    MPOOL_DEFER_CANCELLATION;
    if (!mpool_report_was_enabled() && mpool_launcher_ran_ancestor())
        mpool_init();
    mpool_summarize_alone();
    mpool_report_at_exit();
}
