#include "param/settings.h"

#include "param/option.h"
#include "param/spellings.h"
#include "param/variables.h"
#include "util/error.h"
#include "util/lock.h"
#include "util/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static mpool_setting_t *program_settings; /* under MPOOL_LOCK_RUNTIME */

mpool_status_t mpool_settings_push(mpool_setting_t **list, const char *name, const char *value,
                                   const char *source)
{
    name = mpool_respell_param_name(name);
    size_t length = mpool_text_copy_with_home(value, ":,", NULL, 0);
    if (length > MPOOL_VALUE_MAX || strlen(name) > MPOOL_VALUE_MAX)
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "parameter %.64s (%s) is longer than the limit of 4 KiB", name, source);
    mpool_setting_t *setting =
        mpool_metadata_alloc(sizeof *setting + strlen(name) + length + strlen(source) + 3);
    if (!setting)
        return MPOOL_FAIL_METADATA();
    char *name_copy = (char *)(setting + 1);
    char *value_copy = stpcpy(name_copy, name) + 1;
    mpool_text_copy_with_home(value, ":,", value_copy, length + 1);
    char *source_copy = value_copy + length + 1;
    stpcpy(source_copy, source);
    *setting = (mpool_setting_t){*list, mpool_text_lower(name_copy), value_copy, source_copy};
    *list = setting;
    return MPOOL_OK;
}

const mpool_setting_t *mpool_settings_find(const mpool_setting_t *list, const char *name)
{
    while (list && strcmp(list->name, name) != 0)
        list = list->next;
    return list;
}

void mpool_settings_free(mpool_setting_t *list)
{
    for (mpool_setting_t *next = NULL; list; list = next) {
        next = list->next;
        mpool_metadata_free(list);
    }
}

mpool_status_t mpool_settings_set_by_program(const char *name, const char *value)
{
    MPOOL_ASSERT_HELD(MPOOL_LOCK_RUNTIME);
    name = mpool_respell_param_name(name);
    mpool_setting_t **link = &program_settings;
    if (value) {
        mpool_status_t status = mpool_settings_push(link, name, value, "program");
        if (status != MPOOL_OK)
            return status;
        link = &program_settings->next;
    }
    while (*link && !mpool_text_equal_nocase((*link)->name, name))
        link = &(*link)->next;
    mpool_setting_t *replaced = *link;
    if (replaced)
        *link = replaced->next;
    mpool_metadata_free(replaced);
    return MPOOL_OK;
}

static mpool_status_t push_variable(mpool_setting_t **list, const char *assignment)
{
    char *name = mpool_metadata_strdup(assignment);
    if (!name)
        return MPOOL_FAIL_METADATA();
    char *value = strchrnul(name, '=');
    if (*value)
        *value++ = '\0';
    value = mpool_text_unquote(value);
    mpool_status_t status =
        value ? mpool_settings_push(list, name, value, "environment")
              : MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                           "parameter %.64s (environment) opens a quote and never closes it", name);
    mpool_metadata_free(name);
    return status;
}

static mpool_status_t push_environment(mpool_setting_t **list)
{
    mpool_status_t status = MPOOL_OK;
    size_t prefix = strlen(MPOOL_ENVIRONMENT_PREFIX);
    for (char **at = getauxval(AT_SECURE) ? NULL : environ; at && *at && status == MPOOL_OK; at++) {
        if (strncmp(*at, MPOOL_ENVIRONMENT_PREFIX, prefix) == 0)
            status = push_variable(list, *at + prefix);
    }
    return status;
}

static mpool_setting_t **end_of(mpool_setting_t **list)
{
    while (*list)
        list = &(*list)->next;
    return list;
}

static mpool_status_t append_file(mpool_setting_t **list, const char *folder, const char *name,
                                  bool must_exist)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s%s", folder, name) >= (int)sizeof path)
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "the path of parameter file %.200s is too long",
                          name);
    mpool_status_t status = mpool_settings_push(end_of(list), MPOOL_FILE_NOTE, path,
                                                access(path, F_OK) == 0 ? "read" : "absent");
    return status == MPOOL_OK ? mpool_param_file_read(path, must_exist, end_of(list)) : status;
}

static mpool_status_t append_default_files(mpool_setting_t **list)
{
    const char *home = secure_getenv("HOME");
    mpool_status_t status =
        home ? append_file(list, home, "/.mpool/mca-params.conf", false) : MPOOL_OK;
    return status == MPOOL_OK ? append_file(list, mpool_sysconfdir, "/mpool-mca-params.conf", false)
                              : status;
}

static mpool_status_t append_files(mpool_setting_t **list)
{
    const mpool_setting_t *chosen = mpool_settings_find(*list, "mpool_base_param_files");
    if (!chosen || !chosen->value[0])
        return append_default_files(list);
    if (mpool_text_equal_nocase(chosen->value, "none"))
        return MPOOL_OK;

    char paths[MPOOL_VALUE_MAX + 1];
    snprintf(paths, sizeof paths, "%s", chosen->value);
    mpool_status_t status = MPOOL_OK;
    for (char *rest = paths; rest && status == MPOOL_OK;) {
        const char *path = mpool_text_trim(strsep(&rest, ",:"));
        if (*path)
            status = append_file(list, "", path, true);
    }
    return status;
}

static mpool_status_t append_program_settings(mpool_setting_t **list)
{
    mpool_status_t status = MPOOL_OK;
    mpool_lock(MPOOL_LOCK_RUNTIME);
    for (const mpool_setting_t *at = program_settings; at && status == MPOOL_OK; at = at->next)
        status = mpool_settings_push(end_of(list), at->name, at->value, at->source);
    mpool_unlock(MPOOL_LOCK_RUNTIME);
    return status;
}

/* Default hints that start with a plus sign add to those of the next weaker source. */
static mpool_status_t join_default_hints(mpool_setting_t **list)
{
    static const char name[] = "mpool_base_default_hints";
    const mpool_setting_t *strongest = mpool_settings_find(*list, name);
    mpool_status_t status = MPOOL_OK;
    const mpool_setting_t *joined = strongest;
    for (const mpool_setting_t *weaker = strongest;
         status == MPOOL_OK && joined && *joined->value == '+' &&
         (weaker = mpool_settings_find(weaker->next, name));
         joined = *list) {
        char value[MPOOL_VALUE_MAX + 2];
        snprintf(value, sizeof value, "%s,%s", weaker->value, joined->value);
        status = mpool_settings_push(list, name, value, strongest->source);
    }
    return status;
}

mpool_status_t mpool_settings_gather(mpool_setting_t **list)
{
    mpool_setting_t *all = NULL;
    mpool_status_t status =
        append_file(&all, mpool_sysconfdir, "/mpool-mca-params-override.conf", false);
    if (status == MPOOL_OK)
        status = append_program_settings(&all);
    if (status == MPOOL_OK)
        status = push_environment(end_of(&all));
    if (status == MPOOL_OK)
        status = append_files(&all);
    if (status == MPOOL_OK)
        status = join_default_hints(&all);
    if (status == MPOOL_OK)
        status = mpool_variables_join(&all);
    if (status != MPOOL_OK) {
        mpool_settings_free(all);
        return status;
    }
    *list = all;
    return MPOOL_OK;
}
