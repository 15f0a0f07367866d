#include "util/library.h"

#include <dlfcn.h>
#include <string.h>

mpool_status_t mpool_library_open(const char *file, const mpool_symbol_t *symbols, size_t count,
                                  void *table, void **handle)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "can't load %s (%s); install it, or add its folder to LD_LIBRARY_PATH",
                          file, dlerror());
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) {
            dlclose(library);
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s has no %s; install a newer version", file,
                              symbols[i].name);
        }
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    *handle = library;
    return MPOOL_OK;
}
