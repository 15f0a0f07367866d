/*
 * UCX's memory hooks. They patch the C library as soon as libucs is loaded, and patchers overwrite
 * each other silently, so this looks before it loads, and keeps an eye on the patch afterwards.
 */
#include "monitor/monitor.h"
#include "util/error.h"
#include "util/log.h"
#include "util/patches.h"
#include "util/text.h"
#include "util/turn.h"
#include "util/ucx_loader.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>

typedef struct {
    MPOOL_FUNCTION(ucm_set_event_handler);
    MPOOL_FUNCTION(ucm_unset_event_handler);
} ucm_api_t;

static ucm_api_t api;
static const mpool_symbol_t symbols[] = {MPOOL_SYMBOL(ucm_api_t, ucm_set_event_handler),
                                         MPOOL_SYMBOL(ucm_api_t, ucm_unset_event_handler)};
/* libucm can't be loaded without libucs, which brings it along. */
static mpool_library_t library = MPOOL_LIBRARY("libucs.so.0", symbols, api);
static _Atomic(const volatile uint64_t *) munmap_code;
static atomic_bool displaced;

static void on_event(ucm_event_type_t type, ucm_event_t *event, void *unused)
{
    (void)unused;
    if (type == UCM_EVENT_VM_UNMAPPED)
        mpool_observers_tell_range(&mpool_ucm_monitor.observers, event->vm_unmapped.address,
                                   event->vm_unmapped.size);
}

static void guard_patch(void)
{
    mpool_ucm_monitor.guard = munmap_code;
    mpool_ucm_monitor.guard_value = *munmap_code;
}

static void stop(void)
{
    api.ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, on_event, NULL);
}

static mpool_status_t fail_hook_mode(void)
{
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "UCX's hooks would miss the C library's own unmaps; unset "
                      "UCX_MEM_MMAP_HOOK_MODE, or " MPOOL_USE_MANUAL_TEXT);
}

/* Before loading, since UCX 1.22 can abort in its reloc mode. */
static mpool_status_t check(void)
{
    const char *mode = getenv("UCX_MEM_MMAP_HOOK_MODE");
    if (mode && !mpool_text_equal_nocase(mode, "bistro"))
        return fail_hook_mode();
    return mpool_ucx_may_load()
               ? MPOOL_OK
               : MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                            "another library hooks munmap already, and UCX would overwrite its "
                            "hooks; " MPOOL_USE_MANUAL_TEXT);
}

static mpool_status_t load(void)
{
    mpool_status_t status = check();
    if (status != MPOOL_OK || (status = mpool_ucx_open(&library)) != MPOOL_OK)
        return status;
    munmap_code = mpool_libc_function("munmap");
    if (!munmap_code)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "the C library's munmap can't be found, as in a "
                                                 "static program; " MPOOL_USE_MANUAL_TEXT);
    return MPOOL_OK;
}

static mpool_status_t start(void)
{
    /* A patch that is there is UCX's own, or the host's; the proof shows if its events arrive. */
    int flags = mpool_libc_has_memory_hooks() ? UCM_EVENT_FLAG_NO_INSTALL : 0;
    if (api.ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED | flags, 0, on_event, NULL) != UCS_OK)
        return MPOOL_FAIL(
            MPOOL_ERR_UNAVAILABLE,
            "UCX gives no memory events; unset UCX_MEM_EVENTS, or " MPOOL_USE_MANUAL_TEXT);
    mpool_status_t status = mpool_libc_is_patched("munmap")
                                ? mpool_monitor_prove(&mpool_ucm_monitor)
                                : fail_hook_mode();
    if (status != MPOOL_OK) {
        stop();
        return status;
    }
    displaced = false;
    guard_patch();
    return MPOOL_OK;
}

/* The patch has changed. Releases may have gone unheard, but the newcomer may pass them on. */
static bool drain_events(void)
{
    mpool_turn_t turn;
    mpool_turn_begin(&turn, (uintptr_t)&displaced);
    if (!displaced && !mpool_monitor_is_drained(&mpool_ucm_monitor)) {
        mpool_observers_tell_range(&mpool_ucm_monitor.observers, NULL, SIZE_MAX);
        mpool_saved_error_t saved = mpool_error_save();
        displaced = mpool_monitor_prove(&mpool_ucm_monitor) != MPOOL_OK;
        mpool_error_restore(saved);
        if (displaced)
            mpool_log(MPOOL_LOG_WARNING, "%s", mpool_ucm_monitor.why_unreliable);
        else
            guard_patch();
    }
    if (displaced) {
        mpool_ucm_monitor.guard_value = 1;
        mpool_ucm_monitor.guard = &mpool_monitor_zero;
    }
    mpool_turn_end(&turn);
    return !displaced;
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

/* The loader has an munmap of its own, so dlclose() goes unheard. */
static bool watch(void *base, size_t size)
{
    return !is_in_a_library(base) && mpool_is_host_memory(base, size);
}

mpool_monitor_t mpool_ucm_monitor = {
    .name = "ucm",
    .check = check,
    .load = load,
    .start = start,
    .stop = stop,
    .watch = watch,
    .drain_events = drain_events,
    .why_unreliable = "another library has replaced UCX's memory hooks; " MPOOL_USE_MANUAL_TEXT,
    .guard = &mpool_monitor_zero};
