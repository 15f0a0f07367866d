#include "preload.h"

#include "cli.h"
#include "needed.h"

#include <dlfcn.h>
#include <limits.h>
#include <mpool/mpool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Bridges lie beside libmpool, wherever that was installed or moved. */
static bool find_library_folder(char folder[PATH_MAX])
{
    Dl_info library;
    if (!dladdr(mpool_version(), &library) || !realpath(library.dli_fname, folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

static bool append_to(const char *variable, const char *entry)
{
    const char *old = getenv(variable);
    char *value = NULL;
    if (asprintf(&value, "%s%s%s", old ? old : "", old && *old ? ":" : "", entry) < 0)
        return false;
    bool done = setenv(variable, value, 1) == 0;
    free(value);
    return done;
}

/* Libraries of one soname share an ABI, as Open MPI 4.1 and 5 do. */
static bool suits(const char *program, const char *libraries, const char *bridge)
{
    static const char *const mpis[] = {"libmpi.so",     "libmpich.so",   "libmpi_cray.so",
                                       "libmpi_abi.so", "libmpi_ibm.so", NULL};
    library_t theirs;
    library_t ours;
    char *bridges = find_library(libraries, mpis, &theirs) ? list_libraries(bridge) : NULL;
    bool both_known = bridges && find_library(bridges, mpis, &ours);
    free(bridges);
    if (!both_known)
        return true;
    if (strcmp(theirs.name, ours.name) != 0)
        return cli_fail(
            false,
            "%s uses another MPI (%s, %s) than the bridge was built for (%s, %s); build "
            "mpool with that MPI's MPICC",
            program, theirs.name, theirs.path, ours.name, ours.path);
    if (strcmp(theirs.path, ours.path) != 0 && *theirs.path && *ours.path)
        cli_fail(0, "warning: %s uses another MPI (%s) than the bridge (%s), but of the same ABI",
                 program, theirs.path, ours.path);
    return true;
}

static bool preload(const char *program, const char *libraries, const char *name)
{
    char folder[PATH_MAX] = "";
    char path[PATH_MAX + 32];
    find_library_folder(folder);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (access(path, R_OK) != 0) {
        cli_fail(0, "warning: %s is missing, so %s gets mpool's parameters but no bridge", path,
                 program);
        return true;
    }
    if (!suits(program, libraries, path))
        return false;
    if (strchr(folder, ':'))
        return cli_fail(false, "the loader can't preload from %s; move it to a path without ':'",
                        folder);
    /* LD_PRELOAD splits at spaces too, and LD_LIBRARY_PATH doesn't. */
    return strchr(folder, ' ')
               ? append_to("LD_LIBRARY_PATH", folder) && append_to("LD_PRELOAD", name)
               : append_to("LD_PRELOAD", path);
}

/* An OpenSHMEM program may call MPI too. */
bool preload_bridges(const char *program, const char *bridge)
{
    char *libraries = list_libraries(program);
    library_t library;
    bool shmem = bridge ? strcmp(bridge, "shmem") == 0
                        : find_library(libraries, (const char *[]){"liboshmem.", NULL}, &library);
    /* AddressSanitizer refuses to start unless it comes before the bridge. */
    bool asan =
        find_library(libraries, (const char *[]){"libasan.so", "libclang_rt.asan", NULL}, &library);
    bool done = (!asan || append_to("LD_PRELOAD", library.name)) &&
                (!shmem || preload(program, libraries, "libmpool_shmem.so.0")) &&
                preload(program, libraries, "libmpool_mpi.so.0");
    free(libraries);
    return done;
}
