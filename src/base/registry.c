#include "base/registry.h"

#include "base/params.h"
#include "base/runtime.h"
#include "util/error.h"
#include "util/sized.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static mpool_entry_t *entries;
/* What the parameter `mpool` makes of a component that it doesn't name. */
static mpool_admission_t unnamed_admission;

const mpool_entry_t *mpool_registry_first(void)
{
    return entries;
}

static mpool_entry_t *find(const char *name)
{
    mpool_entry_t *entry = entries;
    while (entry && !mpool_text_equal_nocase(entry->component.name, name))
        entry = entry->next;
    return entry;
}

mpool_status_t mpool_registry_find(const char *name, mpool_status_t unknown, const char *where,
                                   const mpool_entry_t **entry)
{
    const mpool_entry_t *found = find(name);
    if (found) {
        *entry = found;
        return MPOOL_OK;
    }
    mpool_nearest_t nearest = {.typed = name};
    char known[512] = "";
    for (const mpool_entry_t *at = entries; at; at = at->next) {
        mpool_nearest_offer(&nearest, at->component.name, strlen(at->component.name));
        mpool_text_append(known, sizeof known, "%s%s", known[0] ? ", " : "", at->component.name);
    }
    return MPOOL_FAIL(unknown, "%s names an unknown component '%.80s'; did you mean %s? Known: %s",
                      where, name, nearest.best, known);
}

static bool is_asked_before(const mpool_entry_t *a, const mpool_entry_t *b)
{
    if (a->priority != b->priority)
        return a->priority > b->priority;
    return strcmp(a->component.name, b->component.name) < 0;
}

static void insert(mpool_entry_t *entry)
{
    mpool_entry_t **link = &entries;
    while (*link && is_asked_before(*link, entry))
        link = &(*link)->next;
    entry->next = *link;
    *link = entry;
}

static void free_entry(mpool_entry_t *entry)
{
    free(entry->params.rows);
    free(entry->hints.rows);
    free(entry);
}

static mpool_status_t copy_component(const mpool_component_t *theirs, mpool_entry_t *entry)
{
    mpool_component_t *ours = &entry->component;
    if (theirs && theirs->interface_version != MPOOL_INTERFACE_VERSION)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the component has interface version %u, and this mpool has %u; rebuild "
                          "it against this mpool's headers",
                          theirs->interface_version, MPOOL_INTERFACE_VERSION);
    mpool_status_t status =
        mpool_sized_read(ours, sizeof *ours, theirs, MPOOL_SIZE_THROUGH(mpool_component_t, create),
                         "mpool_component_t");
    if (status != MPOOL_OK)
        return status;
    if (!mpool_is_plain_name(ours->name) || strcmp(ours->name, "base") == 0 || !ours->create)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "a component needs `create`, and a name of up to 31 "
                                             "of a-z, 0-9 and '_' that is not \"base\"");
    if (find(ours->name))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "a component named %s is there already", ours->name);
    ours->description = ours->description ? ours->description : "";
    status = mpool_option_table_copy(ours->params, &entry->params);
    return status == MPOOL_OK ? mpool_option_table_copy(ours->hints, &entry->hints) : status;
}

static mpool_status_t declare_params(mpool_entry_t *entry)
{
    const mpool_component_t *component = &entry->component;
    mpool_status_t status =
        mpool_params_declare(component->name, component->priority, &entry->params);
    if (status != MPOOL_OK)
        return status;
    char name[64];
    snprintf(name, sizeof name, "mpool_%s_priority", component->name);
    entry->priority = (int)mpool_param(name).number;
    return MPOOL_OK;
}

mpool_status_t mpool_registry_add(const mpool_component_t *component, bool by_call)
{
    mpool_entry_t *entry = calloc(1, sizeof *entry);
    if (!entry)
        return MPOOL_FAIL_METADATA();
    entry->by_call = by_call;
    entry->admission = unnamed_admission;
    mpool_status_t status = copy_component(component, entry);
    if (status == MPOOL_OK && mpool_runtime_is_open())
        status = declare_params(entry);
    if (status == MPOOL_OK)
        insert(entry);
    else
        free_entry(entry);
    return status;
}

mpool_status_t mpool_component_register(const mpool_component_t *component)
{
    for (size_t i = 0; component && component->name && mpool_builtin_components[i]; i++) {
        if (strcmp(component->name, mpool_builtin_components[i]->name) == 0)
            return MPOOL_FAIL(MPOOL_ERR_INVALID, "%s is the name of a built-in component",
                              component->name);
    }
    mpool_runtime_lock();
    mpool_status_t status = mpool_registry_add(component, true);
    mpool_runtime_unlock();
    return status;
}

static mpool_status_t apply_selection_param(void)
{
    mpool_param_info_t param = mpool_param("mpool");
    char where[512];
    snprintf(where, sizeof where, "parameter mpool (%s)", param.source);
    char list[MPOOL_VALUE_MAX + 1];
    snprintf(list, sizeof list, "%s", param.value);
    char *rest = mpool_text_trim(list);
    bool excludes = *rest == '^';
    rest += excludes;

    unnamed_admission = excludes || !rest[strspn(rest, ", ")] ? MPOOL_ALLOWED : MPOOL_NOT_LISTED;
    for (mpool_entry_t *entry = entries; entry; entry = entry->next)
        entry->admission = unnamed_admission;
    while (rest) {
        const char *name = mpool_text_trim(strsep(&rest, ","));
        if (*name == '^' && !excludes)
            return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "%s mixes names with ^names; write a,b or ^a,b",
                              where);
        name += *name == '^';
        mpool_entry_t *entry = find(name);
        const mpool_entry_t *unused = NULL;
        if (entry)
            entry->admission = excludes ? MPOOL_EXCLUDED : MPOOL_ALLOWED;
        else if (*name)
            return mpool_registry_find(name, MPOOL_ERR_BAD_PARAM, where, &unused);
    }
    return MPOOL_OK;
}

static void sort_entries(void)
{
    mpool_entry_t *unsorted = entries;
    entries = NULL;
    for (mpool_entry_t *next = NULL; unsorted; unsorted = next) {
        next = unsorted->next;
        insert(unsorted);
    }
}

mpool_status_t mpool_registry_open(void)
{
    mpool_status_t status = MPOOL_OK;
    for (size_t i = 0; mpool_builtin_components[i] && status == MPOOL_OK; i++)
        status = mpool_registry_add(mpool_builtin_components[i], false);
    if (status == MPOOL_OK)
        status = mpool_plugins_load();
    for (mpool_entry_t *entry = entries; entry && status == MPOOL_OK; entry = entry->next)
        status = declare_params(entry);
    if (status != MPOOL_OK)
        return status;
    sort_entries();
    return apply_selection_param();
}

void mpool_registry_close(void)
{
    for (mpool_entry_t **link = &entries; *link;) {
        mpool_entry_t *entry = *link;
        if (entry->by_call) {
            link = &entry->next;
        } else {
            *link = entry->next;
            free_entry(entry);
        }
    }
}
