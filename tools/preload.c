#include "preload.h"

#include "cli.h"
#include "needed.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <mpool/mpool.h>
#include <mpool/param.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MPI_BRIDGE "libmpool_mpi.so.0"
#define NAMED_PREFIX "libmpool_mpi_"
#define NAMED_SUFFIX ".so.0"

static const char *const mpis[] = {"libmpi.so",     "libmpich.so",   "libmpi_cray.so",
                                   "libmpi_abi.so", "libmpi_ibm.so", NULL};

/* Bridges lie beside libmpool, wherever that was installed or moved. */
static bool find_library_folder(char folder[PATH_MAX])
{
    Dl_info library;
    if (!dladdr(mpool_version(), &library) || !realpath(library.dli_fname, folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

static bool add_to(const char *variable, const char *entry, bool in_front)
{
    const char *old = getenv(variable);
    char *value = NULL;
    if (!old || !*old)
        return setenv(variable, entry, 1) == 0;
    if (asprintf(&value, "%s:%s", in_front ? entry : old, in_front ? old : entry) < 0)
        return false;
    bool done = setenv(variable, value, 1) == 0;
    free(value);
    return done;
}

static bool find_mpi_of(const char *bridge, library_t *mpi)
{
    char *libraries = list_libraries(bridge);
    bool found = find_library(libraries, mpis, mpi);
    free(libraries);
    return found;
}

/* Libraries of one soname share an ABI, as Open MPI 4.1 and 5 do. */
static bool suits(const char *program, const char *libraries, const char *bridge)
{
    library_t theirs;
    library_t ours;
    if (!find_library(libraries, mpis, &theirs) || !find_mpi_of(bridge, &ours))
        return true;
    if (strcmp(theirs.name, ours.name) != 0)
        return cli_fail(
            false,
            "%s uses another MPI (%s, %s) than the bridge was built for (%s, %s); add a bridge "
            "for it with `make install-bridge BRIDGE=name MPICC=its-mpicc`",
            program, theirs.name, theirs.path, ours.name, ours.path);
    if (strcmp(theirs.path, ours.path) != 0 && *theirs.path && *ours.path)
        cli_fail(0, "warning: %s uses another MPI (%s) than the bridge (%s), but of the same ABI",
                 program, theirs.path, ours.path);
    return true;
}

static bool is_built(const char *name, char path[PATH_MAX + 32])
{
    char folder[PATH_MAX] = "";
    find_library_folder(folder);
    snprintf(path, PATH_MAX + 32, "%s/%s", folder, name);
    return access(path, R_OK) == 0;
}

static bool preload(const char *name, bool in_front)
{
    char folder[PATH_MAX] = "";
    char path[PATH_MAX + 32];
    if (!is_built(name, path))
        return cli_fail(false, "%s is missing; install mpool again, without a sanitizer", path);
    find_library_folder(folder);
    if (strchr(folder, ':'))
        return cli_fail(false, "the loader can't preload from %s; move it to a path without ':'",
                        folder);
    /* LD_PRELOAD splits at spaces too, and LD_LIBRARY_PATH doesn't. */
    return strchr(folder, ' ')
               ? add_to("LD_LIBRARY_PATH", folder, false) && add_to("LD_PRELOAD", name, in_front)
               : add_to("LD_PRELOAD", path, in_front);
}

/* Without the bridge the program still gets libmpool, which reports at its exit. */
static bool preload_runtime_bridge(const char *program, const char *libraries, const char *name,
                                   bool warns)
{
    char path[PATH_MAX + 32];
    if (is_built(name, path))
        return suits(program, libraries, path) && preload(name, false);
    if (warns)
        cli_fail(0, "warning: %s is missing, so %s gets mpool's parameters but no bridge", path,
                 program);
    return preload("libmpool.so.0", false);
}

static int is_mpi_bridge(const struct dirent *file)
{
    return strcmp(file->d_name, MPI_BRIDGE) == 0 ||
           fnmatch(NAMED_PREFIX "*" NAMED_SUFFIX, file->d_name, 0) == 0;
}

typedef enum {
    OTHER_ABI,
    SAME_ABI,
    SAME_LIBRARY
} match_t;

static match_t match(const char *bridge, const library_t *theirs)
{
    char path[PATH_MAX + 32];
    library_t ours;
    if (!is_built(bridge, path) || !find_mpi_of(path, &ours) ||
        strcmp(theirs->name, ours.name) != 0)
        return OTHER_ABI;
    return strcmp(theirs->path, ours.path) == 0 ? SAME_LIBRARY : SAME_ABI;
}

/* Takes the first of the bridges that match best. With one bridge, there is nothing to ask. */
static void choose_by_library(const library_t *theirs, char name[NAME_MAX + 1])
{
    char folder[PATH_MAX];
    struct dirent **files = NULL;
    int count = find_library_folder(folder) ? scandir(folder, &files, is_mpi_bridge, alphasort) : 0;
    match_t best = OTHER_ABI;
    for (int i = 0; i < count; i++) {
        match_t found = count > 1 && best != SAME_LIBRARY ? match(files[i]->d_name, theirs) : best;
        if (found > best || i == 0) {
            best = found;
            snprintf(name, NAME_MAX + 1, "%s", files[i]->d_name);
        }
        free(files[i]);
    }
    free(files);
}

/* A script shows no libraries, so there the user, or an MPI's module file, names the bridge. */
static bool preload_mpi_bridge(const char *program, const char *libraries, bool warns)
{
    char name[NAME_MAX + 1] = MPI_BRIDGE;
    char path[PATH_MAX + 32];
    const char *named = getenv("MPOOL_MPI_BRIDGE");
    library_t theirs;
    if (find_library(libraries, mpis, &theirs)) {
        choose_by_library(&theirs, name);
    } else if (named && *named) {
        snprintf(name, sizeof name, NAMED_PREFIX "%s" NAMED_SUFFIX, named);
        if (!is_built(name, path))
            return cli_fail(false,
                            "MPOOL_MPI_BRIDGE is '%s', but %s is missing; unset it, or run `make "
                            "install-bridge`",
                            named, path);
    }
    return preload_runtime_bridge(program, libraries, name, warns);
}

/* It must come before any other allocator, and so must C++'s own `new`, which calls malloc. */
static bool preload_malloc_bridge(const char *libraries)
{
    library_t library;
    bool has_new =
        find_library(libraries, (const char *[]){"libstdc++.so", "libc++.so", NULL}, &library);
    return (!has_new || add_to("LD_PRELOAD", library.name, true)) &&
           preload("libmpool_malloc.so.0", true);
}

bool export_variables(void)
{
    mpool_param_info_t param = {.struct_size = sizeof param};
    if (mpool_init() != MPOOL_OK || mpool_param_get("mpool_base_env_list", &param) != MPOOL_OK)
        return cli_fail(false, "%s", mpool_last_error());
    char *list = cli_need(strdup(param.value));
    bool done = true;
    for (char *rest = list, *value; done && (value = strsep(&rest, ";"));) {
        const char *name = strsep(&value, "=");
        if (value && setenv(name, value, 1) != 0)
            done = cli_fail(false, "parameter %s (%s) has '%s=%s'; write NAME=VALUE", param.name,
                            param.source, name, value);
    }
    free(list);
    mpool_finalize();
    return done;
}

/* An OpenSHMEM program may call MPI too. */
bool preload_bridges(const char *program, preload_plan_t plan)
{
    char *libraries = list_libraries(program);
    library_t library;
    bool shmem = plan.bridge
                     ? strcmp(plan.bridge, "shmem") == 0
                     : find_library(libraries, (const char *[]){"liboshmem.", NULL}, &library);
    /* AddressSanitizer refuses to start unless it comes before the bridge. */
    bool asan =
        find_library(libraries, (const char *[]){"libasan.so", "libclang_rt.asan", NULL}, &library);
    bool done =
        !asan || !plan.process ||
        cli_fail(false, "%s has AddressSanitizer's malloc, which can't be served; use --serve mpi",
                 program);
    done = done && (!asan || add_to("LD_PRELOAD", library.name, false)) &&
           (!plan.process || preload_malloc_bridge(libraries)) &&
           (!shmem || !plan.mpi ||
            preload_runtime_bridge(program, libraries, "libmpool_shmem.so.0", true)) &&
           (!(plan.mpi || plan.summary) || preload_mpi_bridge(program, libraries, !plan.process));
    free(libraries);
    return done;
}
