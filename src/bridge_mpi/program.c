#include "program.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* More than any MPI's MPI_MAX_LIBRARY_VERSION_STRING. */
#define VERSION_MAX 16384

#define MPICH_LIBRARIES "libmpi.so.12", "libmpich.so.12"
#define OPEN_MPI_LIBRARIES "libmpi.so.40"
#define STANDARD_LIBRARIES "libmpi_abi.so.0", "libmpi_abi.so.1"

/* Any family may stand behind the standard ABI, so there only the library's name tells. */
#ifdef MPI_ABI_VERSION
static const char *const other_family = NULL;
static const char *const other_libraries[] = {MPICH_LIBRARIES, OPEN_MPI_LIBRARIES, NULL};
#elif defined(OPEN_MPI)
static const char *const other_family = "MPICH";
static const char *const other_libraries[] = {MPICH_LIBRARIES, STANDARD_LIBRARIES, NULL};
#else
static const char *const other_family = "Open MPI";
static const char *const other_libraries[] = {OPEN_MPI_LIBRARIES, STANDARD_LIBRARIES, NULL};
#endif

static bool is_loaded(const char *name)
{
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        dlclose(library);
    return library != NULL;
}

static bool refuse(const char *name)
{
    fprintf(
        stderr,
        "mpool: the program uses another MPI than the bridge was built for: %.*s; add a bridge for "
        "it with `make install-bridge`, and name that in MPOOL_MPI_BRIDGE\n",
        (int)strcspn(name, ",\n"), name);
    return false;
}

bool mpool_bridge_suits_program(void)
{
    static char version[VERSION_MAX];
    int length = 0;
    PMPI_Get_library_version(version, &length);
    if (other_family && strstr(version, other_family))
        return refuse(version);
    /* An MPI that came with a module, as Python's do, lies behind the bridge's own. */
    for (const char *const *name = other_libraries; *name; name++) {
        if (is_loaded(*name))
            return refuse(*name);
    }
    return true;
}

/* OpenSHMEM starts without MPI_Init, so this is the only chance. */
__attribute__((constructor)) static void warn_of_unserved_shmem(void)
{
    const char *preloads = getenv("LD_PRELOAD");
    if (preloads && strstr(preloads, "libmpool_mpi") && dlsym(RTLD_DEFAULT, "pshmem_init") &&
        !is_loaded("libmpool_shmem.so.0"))
        fputs("mpool: warning: this OpenSHMEM program's heap is not mpool's, so no hint applies "
              "to it; behind a wrapper, give mpool_run --bridge shmem\n",
              stderr);
}
