#include "base/request.h"

#include "base/params.h"
#include "base/runtime.h"
#include "util/error.h"
#include "util/number.h"
#include "util/sized.h"
#include "util/text.h"

#include <mpool/heap.h>
#include <mpool/info.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static mpool_option_t base_hint_rows[] = {
    {MPOOL_OPTION("mpool", MPOOL_TYPE_TEXT, "Ask only this component")},
    {MPOOL_OPTION("fallback", MPOOL_TYPE_BOOL,
                  "Use plain DRAM if this host memory is absent or full")},
};
static const mpool_option_table_t base_hints = {base_hint_rows, MPOOL_COUNT_OF(base_hint_rows)};

/* Steps through every declared hint: the base's, then each component's. Start with zeros. */
typedef struct {
    const mpool_entry_t *entry;
    size_t row;
    const mpool_option_table_t *only; /* if set, in place of all those */
} hint_cursor_t;

static const mpool_option_t *next_declared(hint_cursor_t *cursor)
{
    if (cursor->only)
        return cursor->row < cursor->only->count ? &cursor->only->rows[cursor->row++] : NULL;
    for (;;) {
        const mpool_option_table_t *table = cursor->entry ? &cursor->entry->hints : &base_hints;
        if (cursor->row < table->count)
            return &table->rows[cursor->row++];
        *cursor =
            (hint_cursor_t){.entry = cursor->entry ? cursor->entry->next : mpool_registry_first()};
        if (!cursor->entry)
            return NULL;
    }
}

static mpool_status_t fail_unknown_key(const char *key, hint_cursor_t cursor)
{
    mpool_nearest_t nearest = {.typed = key};
    for (const mpool_option_t *row; (row = next_declared(&cursor));)
        mpool_nearest_offer(&nearest, row->name, strlen(row->name));
    return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                      "unknown hint '%.80s'; did you mean %s? `mpool_info --all` lists them", key,
                      nearest.best);
}

static mpool_status_t fail_unknown_value(const mpool_hint_t *hint, const mpool_option_t *declared,
                                         hint_cursor_t cursor)
{
    mpool_nearest_t nearest = {.typed = hint->text};
    char known[MPOOL_ALLOWED_MAX] = "";
    for (const mpool_option_t *row; (row = next_declared(&cursor));) {
        const char *choices = strcmp(row->name, hint->key) == 0 ? row->choices : NULL;
        size_t length = 0;
        for (const char *choice; (choice = mpool_option_next_choice(&choices, &length));) {
            mpool_nearest_offer(&nearest, choice, length);
            char listed[sizeof nearest.best];
            snprintf(listed, sizeof listed, " %.*s,", (int)length, choice);
            if (!strstr(known, listed))
                mpool_text_append(known, sizeof known, "%s", listed);
        }
    }
    if (known[0])
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "hint %s has no value '%.80s'; did you mean %s? It takes%.*s", hint->key,
                          hint->text, nearest.best, (int)strlen(known) - 1, known);
    mpool_option_describe(declared, known);
    return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "hint %s is '%.80s', but it takes %s", hint->key,
                      hint->text, known);
}

/* A hint is known if any component, allowed or not, would understand it. */
static mpool_status_t recognise(mpool_hint_t *hint, const hint_cursor_t start)
{
    const mpool_option_t *declared = NULL;
    hint_cursor_t cursor = start;
    for (const mpool_option_t *row; (row = next_declared(&cursor));) {
        if (strcmp(row->name, hint->key) != 0)
            continue;
        if (mpool_option_parse(row, hint->text, &hint->value))
            return MPOOL_OK;
        declared = row;
    }
    return declared ? fail_unknown_value(hint, declared, start)
                    : fail_unknown_key(hint->key, start);
}

mpool_status_t mpool_hints_read(const char *text, const mpool_option_table_t *table,
                                mpool_hints_t *hints)
{
    mpool_status_t status = mpool_hints_parse(text, hints);
    for (size_t i = 0; status == MPOOL_OK && i < hints->count; i++) {
        mpool_hint_t *hint = &hints->items[i];
        status = recognise(hint, (hint_cursor_t){.only = table});
        if (status == MPOOL_OK && i > 0 && strcmp(hint[-1].key, hint->key) == 0 &&
            strcmp(mpool_hint_spelling(hint - 1), mpool_hint_spelling(hint)) != 0)
            return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "hint %s is both '%.80s' and '%.80s'; keep one",
                              hint->key, hint[-1].text, hint->text);
    }
    return status;
}

/* Spells the canonical form, and leaves only one of each hint that components must honour. */
static void settle(mpool_request_t *request)
{
    mpool_hints_t *hints = &request->hints;
    const char *previous_key = "";
    size_t kept = 0;
    for (size_t i = 0; i < hints->count; i++) {
        const mpool_hint_t *hint = &hints->items[i];
        bool is_fallback = strcmp(hint->key, "fallback") == 0;
        if (strcmp(hint->key, previous_key) == 0 || (is_fallback && !hint->value.number))
            continue;
        previous_key = hint->key;
        request->may_fall_back |= is_fallback;
        const char *spelling = mpool_hint_spelling(hint);
        const mpool_quotes_t *quotes = mpool_text_quotes_for(spelling);
        mpool_text_append(request->canonical, sizeof request->canonical, "%s%s=%s%s%s",
                          request->canonical[0] ? "," : "", hint->key, quotes->open, spelling,
                          quotes->close);
        if (!mpool_option_find(&base_hints, hint->key))
            hints->items[kept++] = *hint;
    }
    hints->count = kept;
}

static mpool_status_t read_hints(mpool_request_t *request, const char *text)
{
    mpool_status_t status = mpool_hints_read(text, NULL, &request->hints);
    const mpool_hint_t *name =
        status == MPOOL_OK ? mpool_hints_find(&request->hints, "mpool") : NULL;
    if (name && name->text[0] == '^')
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "the hint mpool names one component; to exclude "
                                              "some, set the parameter mpool");
    return name ? mpool_registry_find(name->text, MPOOL_ERR_BAD_HINT, "the hint mpool",
                                      &request->named)
                : status;
}

static mpool_status_t read_default_hints(mpool_request_t *request)
{
    mpool_param_info_t param = mpool_param("mpool_base_default_hints");
    mpool_status_t status = read_hints(request, param.value);
    if (status != MPOOL_OK)
        mpool_set_error(status, "parameter %s (%s): %s", param.name, param.source,
                        mpool_last_error());
    return status;
}

static mpool_status_t read_options(mpool_options_t *ours, const mpool_options_t *theirs)
{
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
    return MPOOL_OK;
}

mpool_status_t mpool_request_new(const char *hints, const mpool_options_t *options,
                                 mpool_request_t **request)
{
    mpool_request_t *made = calloc(1, sizeof *made);
    if (!made)
        return MPOOL_FAIL_METADATA();
    mpool_status_t status = read_options(&made->options, options);
    if (status == MPOOL_OK)
        status = read_hints(made, hints ? hints : "");
    made->any_component = made->options.base && made->hints.count == 0;
    if (status == MPOOL_OK && made->hints.count == 0 && !made->any_component)
        status = read_default_hints(made);
    if (status != MPOOL_OK) {
        free(made);
        return status;
    }
    settle(made);
    *request = made;
    return MPOOL_OK;
}

mpool_status_t mpool_request_new_dram(const mpool_request_t *tuning, mpool_request_t **request)
{
    static const mpool_option_t kept[] = {MPOOL_HEAP_HINTS};
    char hints[256];
    snprintf(hints, sizeof hints, "mpool=%s", mpool_builtin_components[0]->name);
    for (size_t i = 0; tuning && i < MPOOL_COUNT_OF(kept); i++) {
        const char *value = mpool_request_hint(tuning, kept[i].name);
        /* The size limits the wanted memory, so a job fares the same where that is absent. */
        if (value && strcmp(kept[i].name, "size") != 0)
            mpool_text_append(hints, sizeof hints, ",%s=%.32s", kept[i].name, value);
    }
    return mpool_request_new(hints, NULL, request);
}

mpool_status_t mpool_request_bind(mpool_request_t *request, const mpool_entry_t *entry)
{
    for (size_t i = 0; i < request->hints.count; i++) {
        mpool_hint_t *hint = &request->hints.items[i];
        const mpool_option_t *row = mpool_option_find(&entry->hints, hint->key);
        mpool_option_value_t value;
        if (!row)
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "takes no %s hint", hint->key);
        if (!mpool_option_parse(row, hint->text, &value))
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "does not offer %s=%.80s", hint->key,
                              mpool_hint_spelling(hint));
        hint->value = value;
    }
    if (request->options.base && !(entry->component.flags & MPOOL_COMPONENT_TAKES_RANGE))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "can't carve a caller's range");
    if (request->options.context && !(entry->component.flags & MPOOL_COMPONENT_TAKES_CONTEXT))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "has no use for the options' context");
    return MPOOL_OK;
}

const char *mpool_request_hint(const mpool_request_t *request, const char *key)
{
    const mpool_hint_t *hint = mpool_hints_find(&request->hints, key);
    return hint ? mpool_hint_spelling(hint) : NULL;
}

int64_t mpool_request_number(const mpool_request_t *request, const char *key, int64_t absent)
{
    const mpool_hint_t *hint = mpool_hints_find(&request->hints, key);
    return hint ? hint->value.number : absent;
}

void mpool_request_resolve(const mpool_request_t *request, const char *key, int64_t number)
{
    ((mpool_hint_t *)mpool_hints_find(&request->hints, key))->value.number = number;
}

mpool_status_t mpool_request_check_size(const mpool_request_t *request, size_t granularity)
{
    uint64_t size = (uint64_t)mpool_request_number(request, "size", INT64_MAX);
    if (size >= granularity)
        return MPOOL_OK;
    return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                      "size=%s is less than this memory's smallest segment; give at least %s",
                      mpool_format_size(size).text, mpool_format_size(granularity).text);
}

const mpool_options_t *mpool_request_options(const mpool_request_t *request)
{
    return &request->options;
}

mpool_t *mpool_request_pool(const mpool_request_t *request)
{
    return request->pool;
}

mpool_status_t mpool_list_hints(mpool_hint_info_fn report, void *arg)
{
    if (!report)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_list_hints needs a callback");
    mpool_status_t status = mpool_runtime_enter();
    if (status != MPOOL_OK)
        return status;
    hint_cursor_t cursor = {0};
    for (const mpool_option_t *row; (row = next_declared(&cursor));) {
        char allowed[MPOOL_ALLOWED_MAX];
        mpool_option_describe(row, allowed);
        report(&(mpool_hint_info_t){sizeof(mpool_hint_info_t),
                                    cursor.entry ? cursor.entry->component.name : "base", row->name,
                                    allowed, row->help},
               arg);
    }
    mpool_runtime_unlock();
    return MPOOL_OK;
}
