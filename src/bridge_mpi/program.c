#include "program.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* More than any MPI's MPI_MAX_LIBRARY_VERSION_STRING. */
#define VERSION_MAX 16384

#ifdef OPEN_MPI
#define OTHER_FAMILY "MPICH"
static const char *const other_libraries[] = {"libmpi.so.12", "libmpich.so.12", NULL};
#else
#define OTHER_FAMILY "Open MPI"
static const char *const other_libraries[] = {"libmpi.so.40", NULL};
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
    fprintf(stderr,
            "mpool: the program uses another MPI than the bridge was built for: %.*s; build mpool "
            "with that MPI's MPICC\n",
            (int)strcspn(name, ",\n"), name);
    return false;
}

bool mpool_bridge_suits_program(void)
{
    static char version[VERSION_MAX];
    int length = 0;
    PMPI_Get_library_version(version, &length);
    if (strstr(version, OTHER_FAMILY))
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
