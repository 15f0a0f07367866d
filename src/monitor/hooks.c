#include "monitor/hooks.h"

#include "util/error.h"
#include "util/log.h"
#include "util/patches.h"
#include "util/turn.h"

#include <dlfcn.h>
#include <link.h>

static _Atomic(const volatile uint64_t *) munmap_code;

mpool_status_t mpool_hooks_load(void)
{
    munmap_code = mpool_libc_function("munmap");
    if (!munmap_code)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "the C library's munmap can't be found, as in a "
                                                 "static program; " MPOOL_USE_MANUAL_TEXT);
    return MPOOL_OK;
}

mpool_status_t mpool_hooks_start(mpool_monitor_t *monitor)
{
    mpool_status_t status = mpool_monitor_prove(monitor);
    if (status == MPOOL_OK) {
        monitor->guard = munmap_code;
        monitor->guard_value = mpool_guard_sum(munmap_code);
    }
    return status;
}

static bool is_displaced(const mpool_monitor_t *monitor)
{
    return monitor->guard == mpool_monitor_zero;
}

/* The patch has changed. Releases may have gone unheard, but the newcomer may pass them on. */
mpool_drain_t mpool_hooks_drain(mpool_monitor_t *monitor)
{
    mpool_turn_t turn;
    mpool_turn_begin(&turn, (uintptr_t)monitor);
    if (!is_displaced(monitor) && !mpool_monitor_is_drained(monitor)) {
        mpool_monitor_tell(monitor, NULL, SIZE_MAX);
        /* A runtime that has ended takes its hooks along, which is no cause for a warning. */
        bool ended = monitor->alive && !*monitor->alive;
        mpool_saved_error_t saved = mpool_error_save();
        if (ended || mpool_hooks_start(monitor) != MPOOL_OK) {
            monitor->guard_value = 1;
            monitor->guard = mpool_monitor_zero;
            if (!ended)
                mpool_log(MPOOL_LOG_WARNING, "%s", monitor->why_unreliable);
        }
        mpool_error_restore(saved);
    }
    mpool_turn_end(&turn);
    return is_displaced(monitor) ? MPOOL_UNRELIABLE : MPOOL_DRAINED;
}

static bool is_in_a_library(void *address)
{
    struct link_map *object = NULL;
#ifdef DLFO_STRUCT_HAS_EH_DBASE /* glibc 2.35 finds it without a lock */
    struct dl_find_object found;
    if (_dl_find_object(address, &found) == 0)
        object = found.dlfo_link_map;
#else
    Dl_info found;
    dladdr1(address, &found, (void **)&object, RTLD_DL_LINKMAP);
#endif
    return object && object->l_name[0];
}

bool mpool_hooks_watch(mpool_monitor_t *monitor, void *base, size_t size)
{
    /* The loader has an munmap of its own, so dlclose() goes unheard. */
    if (is_in_a_library(base))
        return false;
    mpool_mappings_t mappings;
    if (mpool_known_find(&monitor->known, base, size, &mappings))
        return true;
    if (!mpool_is_host_memory(base, size))
        return false;
    if (mpool_mappings_query(base, 1, &mappings))
        mpool_known_add(&monitor->known, &mappings);
    return true;
}
