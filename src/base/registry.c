#include "base/registry.h"

#include "param/spellings.h"
#include "util/error.h"
#include "util/sized.h"
#include "util/text.h"

#include <stdio.h>
#include <string.h>

static mpool_entry_t *find(const mpool_registry_t *registry, const char *name)
{
    mpool_entry_t *entry = registry->first;
    while (entry && !mpool_text_equal_nocase(entry->component.name, name))
        entry = entry->next;
    return entry;
}

mpool_status_t mpool_registry_find(const mpool_registry_t *registry, const char *name,
                                   mpool_status_t unknown, const char *where,
                                   const mpool_entry_t **entry)
{
    const mpool_entry_t *found = find(registry, name);
    if (found) {
        *entry = found;
        return MPOOL_OK;
    }
    mpool_nearest_t nearest = {.typed = name};
    char known[512] = "";
    MPOOL_ENTRY_EACH (at, registry) {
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

static void insert(mpool_registry_t *registry, mpool_entry_t *entry)
{
    _Atomic(mpool_entry_t *) *link = &registry->first;
    while (*link && is_asked_before(*link, entry))
        link = &(*link)->next;
    entry->next = *link;
    *link = entry;
}

void mpool_entry_free(mpool_entry_t *entry)
{
    mpool_metadata_free((void *)entry->component.params);
    mpool_metadata_free((void *)entry->component.hints);
    mpool_metadata_free(entry);
}

static mpool_status_t read_component(mpool_component_t *ours, const mpool_component_t *theirs)
{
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
    if (!mpool_is_plain_name(ours->name) || strcmp(ours->name, "base") == 0 ||
        (!ours->create && !ours->open_source))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "a component needs `create` or `open_source`, and a name of up to 31 of "
                          "a-z, 0-9 and '_' that is not \"base\"");
    ours->description = ours->description ? ours->description : "";
    /* A copy of this copy is then as old as the original. */
    ours->struct_size = theirs ? mpool_min(theirs->struct_size, sizeof *ours) : 0;
    return MPOOL_OK;
}

mpool_status_t mpool_entry_new(const mpool_component_t *component, mpool_entry_t **entry)
{
    mpool_component_t ours;
    mpool_status_t status = read_component(&ours, component);
    if (status != MPOOL_OK)
        return status;
    const mpool_sharing_t *sharing = ours.sharing;
    if (sharing &&
        (sharing->struct_size < sizeof *sharing || !sharing->tag || !sharing->export_block ||
         !sharing->withdraw || !sharing->open || !sharing->close))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "component %s must fill in all of its mpool_sharing_t",
                          ours.name);
    mpool_entry_t *made = mpool_metadata_alloc(sizeof *made);
    if (!made)
        return MPOOL_FAIL_METADATA();
    mpool_option_t *params = NULL;
    mpool_option_t *hints = NULL;
    status = mpool_option_table_copy(ours.params, &params);
    if (status == MPOOL_OK)
        status = mpool_option_table_copy(ours.hints, &hints);
    ours.params = params;
    ours.hints = hints;
    made->component = ours;
    made->takes_turns = ours.struct_size <= MPOOL_SIZE_THROUGH(mpool_component_t, create);
    if (status == MPOOL_OK)
        *entry = made;
    else
        mpool_entry_free(made);
    return status;
}

static mpool_status_t declare_params(mpool_registry_t *registry, mpool_entry_t *entry)
{
    entry->priority = entry->component.priority;
    return mpool_params_declare_component(&registry->params, entry->component.name,
                                          entry->component.params, &entry->priority);
}

mpool_status_t mpool_registry_add(mpool_registry_t *registry, const mpool_component_t *component)
{
    mpool_entry_t *entry = NULL;
    mpool_status_t status = mpool_entry_new(component, &entry);
    if (!entry)
        return status;
    entry->admission = registry->unnamed;
    if (find(registry, component->name))
        status =
            MPOOL_FAIL(MPOOL_ERR_INVALID, "a component named %s is there already", component->name);
    else if (registry->is_complete)
        status = declare_params(registry, entry);
    if (status == MPOOL_OK)
        insert(registry, entry);
    else
        mpool_entry_free(entry);
    return status;
}

static mpool_status_t apply_selection_param(mpool_registry_t *registry)
{
    mpool_param_info_t param = *mpool_params_find(&registry->params, "mpool");
    char where[512];
    snprintf(where, sizeof where, "parameter mpool (%s)", param.source);
    char list[MPOOL_VALUE_MAX + 1];
    snprintf(list, sizeof list, "%s", param.value);
    char *rest = mpool_text_trim(list);
    bool excludes = *rest == '^';
    rest += excludes;

    registry->unnamed = excludes || !rest[strspn(rest, ", ")] ? MPOOL_ALLOWED : MPOOL_NOT_LISTED;
    for (mpool_entry_t *entry = registry->first; entry; entry = entry->next)
        entry->admission = registry->unnamed;
    while (rest) {
        const char *name = mpool_text_trim(strsep(&rest, ","));
        if (*name == '^' && !excludes)
            return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "%s mixes names with ^names; write a,b or ^a,b",
                              where);
        name += *name == '^';
        mpool_entry_t *entry = find(registry, name);
        /* Its stand-in serves small pages too, so it can be allowed but not excluded. */
        if (!entry && mpool_text_equal_nocase(name, MPOOL_HUGEPAGE)) {
            name = excludes ? "" : MPOOL_HUGEPAGE_COMPONENT;
            entry = find(registry, name);
        }
        const mpool_entry_t *unused = NULL;
        if (entry)
            entry->admission = excludes ? MPOOL_EXCLUDED : MPOOL_ALLOWED;
        else if (*name)
            return mpool_registry_find(registry, name, MPOOL_ERR_BAD_PARAM, where, &unused);
    }
    return MPOOL_OK;
}

mpool_status_t mpool_registry_complete(mpool_registry_t *registry)
{
    mpool_status_t status = MPOOL_OK;
    mpool_entry_t *by_name = atomic_exchange(&registry->first, NULL);
    for (mpool_entry_t *next = NULL; by_name; by_name = next) {
        next = by_name->next;
        if (status == MPOOL_OK)
            status = declare_params(registry, by_name);
        insert(registry, by_name);
    }
    registry->is_complete = true;
    return status == MPOOL_OK ? apply_selection_param(registry) : status;
}

void mpool_registry_free(mpool_registry_t *registry)
{
    for (mpool_entry_t *entry = registry->first, *next = NULL; entry; entry = next) {
        next = entry->next;
        mpool_entry_free(entry);
    }
    mpool_params_free(&registry->params);
}
