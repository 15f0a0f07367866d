#include "param/params.h"

#include "param/spellings.h"
#include "param/variables.h"
#include "util/error.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/sized.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_WARNINGS 32

typedef struct mpool_param {
    _Atomic(struct mpool_param *) next;
    mpool_param_info_t info;
    char name[80];
    char default_priority[16]; /* which no table holds */
    mpool_option_value_t value;
    char allowed[MPOOL_ALLOWED_MAX];
} param_t;

mpool_params_t *mpool_current_params;

const mpool_param_info_t *mpool_params_find(const mpool_params_t *params, const char *name)
{
    const param_t *param = params->first;
    while (param && !mpool_text_equal_nocase(param->name, name))
        param = param->next;
    return param ? &param->info : NULL;
}

void mpool_params_each(const mpool_params_t *params, mpool_param_info_fn visit, void *arg)
{
    for (const param_t *param = params->first; param; param = param->next)
        visit(&param->info, arg);
}

static void append(mpool_params_t *params, param_t *list)
{
    _Atomic(param_t *) *link = &params->first;
    while (*link)
        link = &(*link)->next;
    *link = list;
}

static void free_list(param_t *param)
{
    for (param_t *next = NULL; param; param = next) {
        next = param->next;
        mpool_metadata_free(param);
    }
}

void mpool_params_free(mpool_params_t *params)
{
    free_list(params->first);
    mpool_settings_free(params->settings);
}

static mpool_status_t resolve(const mpool_params_t *params, param_t *param,
                              const mpool_option_t *option)
{
    mpool_param_info_t *info = &param->info;
    const mpool_setting_t *setting = mpool_settings_find(params->settings, param->name);
    info->value = setting ? setting->value : info->default_value;
    info->source = setting ? setting->source : "default";
    /* Where the default is empty, empty means "not set". */
    if (!info->value[0] && !info->default_value[0])
        return MPOOL_OK;
    if (!mpool_parse_param(param->name, option, info->value, &param->value))
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "parameter %s is '%.200s' (%s), but it takes %s",
                          param->name, info->value, info->source, param->allowed);
    info->number = param->value.number;
    if (option->type == MPOOL_TYPE_CHOICE || option->type == MPOOL_TYPE_BOOL)
        info->value = param->value.spelling;
    return MPOOL_OK;
}

/* Adds to `draft`, even if it then fails. The base's row "mpool" is known by that name alone. */
static mpool_status_t declare(const mpool_params_t *params, mpool_params_t *draft,
                              const char *component, const mpool_option_t *option,
                              const int *priority)
{
    param_t *param = mpool_metadata_alloc(sizeof *param);
    if (!param)
        return MPOOL_FAIL_METADATA();
    if (strcmp(component, "base") == 0 && strcmp(option->name, "mpool") == 0)
        snprintf(param->name, sizeof param->name, "mpool");
    else
        snprintf(param->name, sizeof param->name, "mpool_%s_%s", component, option->name);
    if (priority)
        snprintf(param->default_priority, sizeof param->default_priority, "%d", *priority);
    mpool_option_describe(option, param->allowed);
    if (strcmp(param->name, "mpool_base_verbose") == 0)
        mpool_text_append(param->allowed, sizeof param->allowed, ", or " MPOOL_VERBOSITY_NAMES);
    param->info = (mpool_param_info_t){
        .struct_size = sizeof param->info,
        .name = param->name,
        .component = component,
        .type = mpool_option_type_name(option),
        .default_value = option->default_value ? option->default_value : param->default_priority,
        .allowed = param->allowed,
        .help = option->help};
    bool taken = mpool_params_find(params, param->name) || mpool_params_find(draft, param->name);
    append(draft, param);
    if (taken)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "parameter %s is declared twice", param->name);
    return resolve(params, param, option);
}

mpool_status_t mpool_params_declare_component(mpool_params_t *params, const char *component,
                                              const mpool_option_t *table, int *priority)
{
    static const mpool_option_t priority_row = {
        MPOOL_OPTION("priority", MPOOL_TYPE_INT, "Components are asked from the highest down"),
        .min = INT32_MIN, .max = INT32_MAX};
    mpool_params_t draft = {0};
    mpool_status_t status =
        priority ? declare(params, &draft, component, &priority_row, priority) : MPOOL_OK;
    for (const mpool_option_t *row = table; row->name && status == MPOOL_OK; row++)
        status = declare(params, &draft, component, row, NULL);
    param_t *first = draft.first;
    if (status != MPOOL_OK) {
        free_list(first);
        return status;
    }
    if (priority && first)
        *priority = (int)first->info.number;
    append(params, first);
    return MPOOL_OK;
}

mpool_status_t mpool_params_declare(mpool_params_t *params, const char *component,
                                    const mpool_option_t *table)
{
    return mpool_params_declare_component(params, component, table, NULL);
}

static mpool_nearest_t nearest_name(const mpool_params_t *params, const char *typed)
{
    mpool_nearest_t nearest = {.typed = typed};
    for (const param_t *param = params->first; param; param = param->next)
        mpool_nearest_offer(&nearest, param->name, strlen(param->name));
    return nearest;
}

/* Open MPI has a framework called mpool too, so its variables can't be taken for ours. */
static void warn_of_open_mpis(const mpool_param_info_t *param, void *unused)
{
    (void)unused;
    char variable[100];
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", param->name);
    const char *value = secure_getenv(variable);
    bool is_theirs =
        strcmp(param->name, "mpool") == 0 || strcmp(param->name, "mpool_base_verbose") == 0;
    if (value && !is_theirs && strcmp(value, param->value) != 0)
        mpool_log(MPOOL_LOG_WARNING,
                  "%s was given to Open MPI, which doesn't pass it on; put --mca after mpool_run, "
                  "or set MPOOL_MCA_%s",
                  param->name, param->name);
}

void mpool_params_warn_of_unknown(const mpool_params_t *params)
{
    mpool_params_each(params, warn_of_open_mpis, NULL);
    mpool_variables_warn_of_unset(params->settings);
    const char *warned[MOST_WARNINGS];
    size_t count = 0;
    for (const mpool_setting_t *at = params->settings; at; at = at->next) {
        bool known = mpool_params_find(params, at->name) || strcmp(at->name, MPOOL_FILE_NOTE) == 0;
        for (size_t i = 0; i < count && !known; i++)
            known = strcmp(warned[i], at->name) == 0;
        if (known)
            continue;
        if (count == MOST_WARNINGS) {
            mpool_log(MPOOL_LOG_WARNING, "more unknown parameters follow, from %s", at->source);
            return;
        }
        warned[count++] = at->name;
        const char *advice = mpool_advice_for_param(at->name);
        if (advice)
            mpool_log(MPOOL_LOG_WARNING, "Open MPI's parameter %s (%s) is ignored; %s", at->name,
                      at->source, advice);
        else
            mpool_log(MPOOL_LOG_WARNING,
                      "unknown parameter %.80s (%s) is ignored; did you mean %s?", at->name,
                      at->source, nearest_name(params, at->name).best);
    }
}

static mpool_status_t describe(const mpool_params_t *params, const char *name,
                               mpool_param_info_t *info)
{
    if (!params)
        return MPOOL_FAIL_NOT_INITIALISED();
    const mpool_param_info_t *found = mpool_params_find(params, name);
    return found ? mpool_sized_write(info, found, sizeof *found, "mpool_param_info_t")
                 : MPOOL_FAIL(MPOOL_ERR_NOT_FOUND, "unknown parameter %.80s; did you mean %s?",
                              name, nearest_name(params, name).best);
}

mpool_status_t mpool_param_get(const char *name, mpool_param_info_t *info)
{
    if (!name)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_param_get needs a parameter's name");
    mpool_lock(MPOOL_LOCK_RUNTIME);
    mpool_status_t status = describe(mpool_current_params, name, info);
    mpool_unlock(MPOOL_LOCK_RUNTIME);
    return status;
}
