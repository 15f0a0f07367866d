/* Loads components from `mpool_base_component_path`. */
#include "base/registry.h"
#include "util/error.h"
#include "util/fork_gate.h"
#include "util/log.h"
#include "util/text.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It stays loaded: its blocks may outlive mpool_finalize(), and its constructor may call mpool. */
static mpool_status_t load_file(mpool_registry_t *registry, const char *path)
{
    mpool_status_t status = mpool_fork_gate_enter();
    if (status != MPOOL_OK)
        return status;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    mpool_fork_gate_leave();
    if (!library)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "it can't be loaded (%s)", dlerror());
    const mpool_component_t *component = dlsym(library, "mpool_plugin");
    status = component
                 ? mpool_registry_add(registry, component)
                 : MPOOL_FAIL(MPOOL_ERR_INVALID, "it is no plugin, since it lacks `mpool_plugin`");
    dlclose(library);
    return status;
}

/* One stray file in a shared folder must not stop every job, so it only gets a warning. */
static mpool_status_t load_or_warn(mpool_registry_t *registry, const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    mpool_saved_error_t saved = mpool_error_save();
    mpool_status_t status = load_file(registry, path);
    if (status == MPOOL_ERR_NO_MEMORY)
        return mpool_error_conclude(saved, status);
    if (status != MPOOL_OK)
        mpool_log(MPOOL_LOG_WARNING, "plugin %s is refused: %s", path, mpool_last_error());
    mpool_error_restore(saved);
    return MPOOL_OK;
}

static int is_shared_object(const struct dirent *file)
{
    const char *suffix = strrchr(file->d_name, '.');
    return suffix && strcmp(suffix, ".so") == 0;
}

static mpool_status_t load_place(mpool_registry_t *registry, const char *place)
{
    struct dirent **files = NULL;
    int count = scandir(place, &files, is_shared_object, versionsort);
    if (count < 0 && errno == ENOMEM)
        return MPOOL_FAIL_METADATA();
    if (count < 0 && errno != ENOTDIR)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "%s", mpool_errno_text(errno));
    if (count < 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", strchr(place, '/') ? "" : "./", place);
        return load_file(registry, path);
    }
    mpool_status_t status = MPOOL_OK;
    for (int i = 0; i < count; i++) {
        if (status == MPOOL_OK)
            status = load_or_warn(registry, place, files[i]->d_name);
        free(files[i]);
    }
    free(files);
    return status;
}

mpool_status_t mpool_plugins_load(mpool_registry_t *registry)
{
    mpool_param_info_t param = *mpool_params_find(&registry->params, "mpool_base_component_path");
    char places[MPOOL_VALUE_MAX + 1];
    snprintf(places, sizeof places, "%s", param.value);
    for (char *rest = places; rest;) {
        const char *place = mpool_text_trim(strsep(&rest, ":"));
        mpool_status_t status = *place ? load_place(registry, place) : MPOOL_OK;
        if (status == MPOOL_ERR_NO_MEMORY)
            return status;
        if (status != MPOOL_OK)
            return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "parameter %s (%s) names %s: %s", param.name,
                              param.source, place, mpool_last_error());
    }
    return MPOOL_OK;
}
