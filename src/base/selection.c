#include "base/selection.h"

#include "util/error.h"
#include "util/number.h"
#include "util/sized.h"
#include "util/text.h"
#include <stdio.h>

static const mpool_option_t base_hints[] = {
    {MPOOL_OPTION("mpool", MPOOL_TYPE_TEXT, "Ask only this component")},
    {MPOOL_OPTION("fallback", MPOOL_TYPE_TEXT,
                  "The type of memory to use where this one is absent or full; yes means dram")},
    {0},
};

const mpool_option_t *mpool_hint_tables(const void *registry, size_t index)
{
    if (index == 0)
        return base_hints;
    MPOOL_ENTRY_EACH (entry, (const mpool_registry_t *)registry) {
        if (--index == 0)
            return entry->component.hints;
    }
    return NULL;
}

/* Leaves it as "yes", "no" or a type, in lower case. */
static mpool_status_t respell_fallback(const mpool_registry_t *registry, mpool_hint_t *hint)
{
    int64_t wanted = true;
    if (mpool_parse_bool(hint->text, &wanted) || mpool_text_equal_nocase(hint->text, "dram")) {
        hint->text = wanted ? "yes" : "no";
        return MPOOL_OK;
    }
    mpool_hint_t type = {.key = "type", .text = mpool_text_lower((char *)hint->text)};
    if (mpool_hint_check(&type, mpool_hint_tables, registry) == MPOOL_OK)
        return MPOOL_OK;
    return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                      "hint fallback is '%.80s', but it takes yes or no, or a type: %s", hint->text,
                      mpool_last_error());
}

static void resolve(mpool_selection_t *selection, const mpool_hint_t *hint)
{
    MPOOL_ENTRY_EACH (entry, selection->registry) {
        const mpool_option_t *row = mpool_option_find(entry->component.hints, hint->key);
        if (row && row->resolve && row->resolve((char *)hint->text))
            selection->depends_on_caller = true;
    }
}

static mpool_status_t read_hints(mpool_selection_t *selection, const char *text)
{
    mpool_hints_t *hints = &selection->request.hints;
    mpool_status_t status = mpool_hints_parse(text, hints);
    for (size_t i = 0; i < hints->count && status == MPOOL_OK; i++) {
        resolve(selection, &hints->items[i]);
        if (strcmp(hints->items[i].key, "fallback") == 0)
            status = respell_fallback(selection->registry, &hints->items[i]);
    }
    /* A hint is known if any component, allowed or not, would understand it. */
    if (status == MPOOL_OK)
        status = mpool_hints_check(hints, mpool_hint_tables, selection->registry);
    const mpool_hint_t *name = status == MPOOL_OK ? mpool_hints_find(hints, "mpool") : NULL;
    if (name && name->text[0] == '^')
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "the hint mpool names one component; to exclude "
                                              "some, set the parameter mpool");
    return name ? mpool_registry_find(selection->registry, name->text, MPOOL_ERR_BAD_HINT,
                                      "the hint mpool", &selection->named)
                : status;
}

static const mpool_param_info_t *default_hints(const mpool_selection_t *selection)
{
    return mpool_params_find(&selection->registry->params, "mpool_base_default_hints");
}

static mpool_status_t read_default_hints(mpool_selection_t *selection)
{
    const mpool_param_info_t *param = default_hints(selection);
    mpool_status_t status = read_hints(selection, param->value);
    if (status != MPOOL_OK)
        mpool_set_error(status, "parameter %s (%s): %s", param->name, param->source,
                        mpool_last_error());
    return status;
}

/* Hints that start with a plus sign add to the default ones. */
static mpool_status_t read_given_hints(mpool_selection_t *selection, const char *text)
{
    if (!text || *text != '+')
        return read_hints(selection, text ? text : "");
    char *joined = selection->canonical;
    snprintf(joined, sizeof selection->canonical, "%s,%s", default_hints(selection)->value, text);
    mpool_status_t status = read_hints(selection, joined);
    *joined = '\0';
    return status;
}

/* Spells the canonical form, and leaves only one of each hint that components must honour. */
static void canonicalise(mpool_selection_t *selection)
{
    mpool_hints_t *hints = &selection->request.hints;
    const char *previous_key = "";
    size_t kept = 0;
    for (size_t i = 0; i < hints->count; i++) {
        const mpool_hint_t *hint = &hints->items[i];
        bool is_fallback = strcmp(hint->key, "fallback") == 0;
        if (strcmp(hint->key, previous_key) == 0 || (is_fallback && strcmp(hint->text, "no") == 0))
            continue;
        previous_key = hint->key;
        if (is_fallback)
            selection->fallback = hint->text;
        mpool_hint_append(hint, selection->canonical, sizeof selection->canonical);
        if (!mpool_option_find(base_hints, hint->key))
            hints->items[kept++] = *hint;
    }
    hints->count = kept;
}

static mpool_status_t read_options(mpool_request_t *request, const mpool_options_t *theirs)
{
    mpool_options_t *ours = &request->options;
    *ours = (mpool_options_t){.struct_size = sizeof *ours};
    if (!theirs)
        return MPOOL_OK;
    mpool_status_t status = mpool_sized_read(
        ours, sizeof *ours, theirs, MPOOL_SIZE_THROUGH(mpool_options_t, size), "mpool_options_t");
    if (status != MPOOL_OK)
        return status;
    if (!ours->base != !ours->size || ours->size > UINTPTR_MAX - (uintptr_t)ours->base)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "the options' range of %zu bytes at %p is no range; set both base and "
                          "size, or neither",
                          ours->size, ours->base);
    if (!ours->copy && !ours->zero)
        request->range_capabilities =
            MPOOL_CAN_CPU_ACCESS | MPOOL_CAN_MPI_ALLOC_MEM | MPOOL_CAN_FORK;
    return MPOOL_OK;
}

mpool_status_t mpool_selection_new(const mpool_registry_t *registry, const char *hints,
                                   const mpool_options_t *options, mpool_selection_t **selection)
{
    mpool_selection_t *made = mpool_metadata_alloc(sizeof *made);
    if (!made)
        return MPOOL_FAIL_METADATA();
    made->registry = registry;
    mpool_status_t status = read_options(&made->request, options);
    if (status == MPOOL_OK)
        status = read_given_hints(made, hints);
    bool has_no_hints = made->request.hints.count == 0;
    made->any_component = has_no_hints && made->request.options.base;
    if (status == MPOOL_OK && has_no_hints && !made->any_component)
        status = read_default_hints(made);
    if (status != MPOOL_OK) {
        mpool_metadata_free(made);
        return status;
    }
    canonicalise(made);
    *selection = made;
    return MPOOL_OK;
}

const mpool_option_t *mpool_entry_understands(const mpool_entry_t *entry, const mpool_hint_t *hint)
{
    const mpool_option_t *row = mpool_option_find(entry->component.hints, hint->key);
    mpool_option_value_t value;
    return row && mpool_option_parse(row, hint->text, &value) ? row : NULL;
}

mpool_status_t mpool_request_bind(mpool_request_t *request, const mpool_entry_t *entry)
{
    request->component = entry->component.name;
    for (size_t i = 0; i < request->hints.count; i++) {
        mpool_hint_t *hint = &request->hints.items[i];
        const mpool_option_t *row = mpool_entry_understands(entry, hint);
        if (!row && !mpool_option_find(entry->component.hints, hint->key))
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "takes no %s hint", hint->key);
        if (!row)
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "does not offer %s=%.80s", hint->key,
                              mpool_hint_spelling(hint));
        mpool_option_parse(row, hint->text, &hint->value);
    }
    if (request->options.base && !(entry->component.flags & MPOOL_COMPONENT_TAKES_RANGE))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "can't carve a caller's range");
    if (request->options.context && !(entry->component.flags & MPOOL_COMPONENT_TAKES_CONTEXT))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "has no use for the options' context");
    return MPOOL_OK;
}
