#include "util/library.h"

#include "util/fork_gate.h"
#include "util/wait.h"

#include <dlfcn.h>
#include <string.h>

#define MOST_SYMBOLS 96

/* Threads may race to load it. Each finds the symbols by itself, and the first fills the table. */
mpool_status_t mpool_library_open(mpool_library_t *library)
{
    if (library->handle)
        return MPOOL_OK;
    MPOOL_ASSERT_UNLOCKED();
    MPOOL_ASSERT(library->count <= MOST_SYMBOLS);
    MPOOL_DEFER_CANCELLATION;
    mpool_status_t status = mpool_fork_gate_enter();
    if (status != MPOOL_OK)
        return status;
    void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    mpool_fork_gate_leave();
    if (!handle)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "can't load %s (%s); install it, or add its folder to LD_LIBRARY_PATH",
                          library->file, dlerror());
    void *addresses[MOST_SYMBOLS];
    size_t count = library->count;
    for (size_t i = 0; i < count; i++) {
        if (!(addresses[i] = dlsym(handle, library->symbols[i].name))) {
            dlclose(handle);
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s has no %s; install a newer version",
                              library->file, library->symbols[i].name);
        }
    }
    mpool_lock(MPOOL_LOCK_LIBRARIES);
    for (size_t i = 0; i < count && !library->handle; i++)
        memcpy((char *)library->table + library->symbols[i].offset, &addresses[i], sizeof(void *));
    library->handle = handle;
    mpool_unlock(MPOOL_LOCK_LIBRARIES);
    return MPOOL_OK;
}
