#include "monitor/ucx_loader.h"

#include "monitor/monitor.h"
#include "monitor/patches.h"

#include <dlfcn.h>
#include <signal.h>

static bool is_loaded(void)
{
    void *library = dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD);
    if (library)
        dlclose(library);
    return library != NULL;
}

mpool_status_t mpool_ucx_may_load(void)
{
    if (!is_loaded() && mpool_libc_has_memory_hooks())
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "another library hooks munmap already, and UCX would overwrite its "
                          "hooks; " MPOOL_USE_MANUAL_TEXT);
    return MPOOL_OK;
}

/* Loading libucs installs its handlers for these, which are the host's to choose. */
mpool_status_t mpool_ucx_open(const char *file, const mpool_symbol_t *symbols, size_t count,
                              void *table, void **handle)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGHUP};
    struct sigaction actions[MPOOL_COUNT_OF(signals)];
    mpool_status_t status = mpool_ucx_may_load();
    if (status != MPOOL_OK)
        return status;
    size_t saved = is_loaded() ? 0 : MPOOL_COUNT_OF(signals);
    for (size_t i = 0; i < saved; i++)
        sigaction(signals[i], NULL, &actions[i]);
    status = mpool_library_open(file, symbols, count, table, handle);
    for (size_t i = 0; i < saved; i++)
        sigaction(signals[i], &actions[i], NULL);
    return status;
}
