#include "base/params.h"

#include "audit/ledger.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "util/error.h"
#include "util/log.h"
#include "util/sized.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_WARNINGS 32

typedef struct mpool_param {
    struct mpool_param *next;
    mpool_param_info_t info;
    char name[80];
    char default_value[16]; /* of a priority, which no table holds */
    mpool_option_value_t value;
    char allowed[MPOOL_ALLOWED_MAX];
} param_t;

static mpool_setting_t *settings;
static param_t *params;

static const mpool_option_t selection_param = {
    MPOOL_OPTION("mpool", MPOOL_TYPE_TEXT,
                 "The components that may be chosen: a,b or ^a,b; empty means all"),
    .default_value = ""};

static const mpool_option_t base_params[] = {
    {MPOOL_OPTION("default_hints", MPOOL_TYPE_TEXT, "The hints of the default pool"),
     .default_value = ""},
    {MPOOL_OPTION("component_path", MPOOL_TYPE_TEXT,
                  "Plugins, and folders of them, separated by colons"),
     .default_value = ""},
    {MPOOL_OPTION("param_files", MPOOL_TYPE_TEXT,
                  "Parameter files, separated by commas, the leftmost strongest, or none; empty "
                  "means the user's file, then the site's"),
     .default_value = ""},
    {MPOOL_OPTION("verbose", MPOOL_TYPE_INT,
                  "What goes to stderr: -1 no warnings, 0 warnings, 1 selection, 2 segments"),
     .default_value = "0", .min = -1, .max = 100},
    {MPOOL_OPTION("report", MPOOL_TYPE_BOOL, "Print each pool's use when it closes, or at exit"),
     .default_value = "no"},
    {MPOOL_OPTION("leak_report", MPOOL_TYPE_BOOL,
                  "Print the blocks that are live when a pool closes, or at exit, by size"),
     .default_value = "no"},
    {MPOOL_OPTION("leak_frames", MPOOL_TYPE_INT,
                  "Print the leak report with this many frames of each block's call stack"),
     .default_value = "0", .min = 0, .max = MPOOL_LEDGER_MOST_FRAMES},
    {MPOOL_OPTION("debugger", MPOOL_TYPE_BOOL,
                  "Under AddressSanitizer or Valgrind, have host blocks checked like malloc's"),
     .default_value = "yes"},
    {MPOOL_OPTION("trace", MPOOL_TYPE_TEXT,
                  "Record every allocation in this file; under a launcher, in FILE.RANK"),
     .default_value = ""},
    {MPOOL_OPTION("mpi_windows", MPOOL_TYPE_CHOICE,
                  "Which calls of MPI_Win_allocate the MPI bridge serves; special means those "
                  "whose hints ask for more than plain DRAM"),
     .default_value = "special", .choices = "special|all|none"},
    {MPOOL_OPTION("idle_keep", MPOOL_TYPE_SIZE,
                  "The wholly free segments that a pool keeps for later"),
     .default_value = "32M"},
    {MPOOL_OPTION("thread_cache", MPOOL_TYPE_SIZE,
                  "The most that one thread may cache of one pool; 0 turns the caches off"),
     .default_value = "64M"},
    {MPOOL_OPTION("symheap_check", MPOOL_TYPE_BOOL,
                  "Compare the arguments of a symmetric heap's calls across processes"),
     .default_value = "no"},
    {MPOOL_OPTION(
         "rcache_monitor", MPOOL_TYPE_CHOICE,
         "How a registration cache hears of released memory; auto tries ucm, then userfaultfd"),
     .default_value = "auto", .choices = "ucm|userfaultfd|manual|auto"},
    {MPOOL_OPTION("rcache_max_regions", MPOOL_TYPE_SIZE,
                  "The most regions that a registration cache keeps"),
     .default_value = "1M"},
    {MPOOL_OPTION("rcache_max_bytes", MPOOL_TYPE_SIZE,
                  "The most bytes that a registration cache keeps pinned"),
     .default_value = "1P"},
};

static const param_t *find(const char *name)
{
    const param_t *param = params;
    while (param && !mpool_text_equal_nocase(param->name, name))
        param = param->next;
    return param;
}

static void free_from(param_t **link)
{
    for (param_t *param = *link, *next = NULL; param; param = next) {
        next = param->next;
        free(param);
    }
    *link = NULL;
}

static param_t **end_of_params(void)
{
    param_t **link = &params;
    while (*link)
        link = &(*link)->next;
    return link;
}

static mpool_status_t resolve(param_t *param, const mpool_option_t *option)
{
    mpool_param_info_t *info = &param->info;
    const mpool_setting_t *setting = mpool_settings_find(settings, param->name);
    info->value = setting ? setting->value : info->default_value;
    info->source = setting ? setting->source : "default";
    /* Where the default is empty, empty means "not set". */
    if (!info->value[0] && !info->default_value[0])
        return MPOOL_OK;
    if (!mpool_option_parse(option, info->value, &param->value))
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "parameter %s is '%.200s' (%s), but it takes %s",
                          param->name, info->value, info->source, param->allowed);
    info->number = param->value.number;
    if (option->type == MPOOL_TYPE_CHOICE || option->type == MPOOL_TYPE_BOOL)
        info->value = param->value.spelling;
    return MPOOL_OK;
}

static mpool_status_t declare(const char *component, const mpool_option_t *option, int priority)
{
    param_t *param = calloc(1, sizeof *param);
    if (!param)
        return MPOOL_FAIL_METADATA();
    if (option == &selection_param)
        snprintf(param->name, sizeof param->name, "%s", option->name);
    else
        snprintf(param->name, sizeof param->name, "mpool_%s_%s", component, option->name);
    snprintf(param->default_value, sizeof param->default_value, "%d", priority);
    mpool_option_describe(option, param->allowed);
    param->info = (mpool_param_info_t){
        .struct_size = sizeof param->info,
        .name = param->name,
        .component = component,
        .type = mpool_option_type_name(option),
        .default_value = option->default_value ? option->default_value : param->default_value,
        .allowed = param->allowed,
        .help = option->help};
    bool taken = find(param->name) != NULL;
    *end_of_params() = param;
    if (taken)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "parameter %s is declared twice", param->name);
    return resolve(param, option);
}

mpool_status_t mpool_params_declare(const char *component, int priority,
                                    const mpool_option_table_t *table)
{
    static const mpool_option_t priority_param = {
        MPOOL_OPTION("priority", MPOOL_TYPE_INT, "Components are asked from the highest down"),
        .min = INT32_MIN, .max = INT32_MAX};
    param_t **first = end_of_params();
    mpool_status_t status = declare(component, &priority_param, priority);
    for (size_t i = 0; i < table->count && status == MPOOL_OK; i++)
        status = declare(component, &table->rows[i], 0);
    if (status != MPOOL_OK)
        free_from(first);
    return status;
}

mpool_status_t mpool_params_open(void)
{
    mpool_status_t status = mpool_settings_gather(&settings);
    if (status == MPOOL_OK)
        status = declare("base", &selection_param, 0);
    for (size_t i = 0; i < MPOOL_COUNT_OF(base_params) && status == MPOOL_OK; i++)
        status = declare("base", &base_params[i], 0);
    return status;
}

mpool_closed_params_t mpool_params_close(void)
{
    mpool_closed_params_t closed = {params, settings};
    params = NULL;
    settings = NULL;
    return closed;
}

void mpool_params_free(mpool_closed_params_t closed)
{
    free_from(&closed.params);
    mpool_settings_free(closed.settings);
}

static mpool_nearest_t nearest_name(const char *typed)
{
    mpool_nearest_t nearest = {.typed = typed};
    for (const param_t *param = params; param; param = param->next)
        mpool_nearest_offer(&nearest, param->name, strlen(param->name));
    return nearest;
}

void mpool_params_warn_of_unknown(void)
{
    const char *warned[MOST_WARNINGS];
    size_t count = 0;
    for (const mpool_setting_t *at = settings; at; at = at->next) {
        bool known = find(at->name) != NULL;
        for (size_t i = 0; i < count && !known; i++)
            known = strcmp(warned[i], at->name) == 0;
        if (known)
            continue;
        if (count == MOST_WARNINGS) {
            mpool_log(MPOOL_LOG_WARNING, "more unknown parameters follow, from %s", at->source);
            return;
        }
        warned[count++] = at->name;
        mpool_log(MPOOL_LOG_WARNING, "unknown parameter %.80s (%s) is ignored; did you mean %s?",
                  at->name, at->source, nearest_name(at->name).best);
    }
}

mpool_param_info_t mpool_param(const char *name)
{
    return find(name)->info;
}

mpool_status_t mpool_param_set(const char *name, const char *value)
{
    if (!name || !*name)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_param_set needs a parameter's name");
    mpool_runtime_lock();
    mpool_status_t status =
        mpool_runtime_is_open()
            ? MPOOL_FAIL(MPOOL_ERR_STATE,
                         "can't set %.80s after mpool_init; set it before, or use a hint", name)
            : mpool_settings_set_by_program(name, value);
    mpool_runtime_unlock();
    return status;
}

mpool_status_t mpool_param_get(const char *name, mpool_param_info_t *info)
{
    if (!name)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_param_get needs a parameter's name");
    mpool_status_t status = mpool_runtime_enter();
    if (status != MPOOL_OK)
        return status;
    const param_t *param = find(name);
    status = param ? mpool_sized_write(info, &param->info, sizeof *info, "mpool_param_info_t")
                   : MPOOL_FAIL(MPOOL_ERR_NOT_FOUND, "unknown parameter %.80s; did you mean %s?",
                                name, nearest_name(name).best);
    mpool_runtime_unlock();
    return status;
}

mpool_status_t mpool_list_params(mpool_param_info_fn report, void *arg)
{
    if (!report)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_list_params needs a callback");
    mpool_status_t status = mpool_runtime_enter();
    if (status != MPOOL_OK)
        return status;
    for (const param_t *param = params; param; param = param->next)
        report(&param->info, arg);
    mpool_runtime_unlock();
    return MPOOL_OK;
}
