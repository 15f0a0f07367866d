/* Checks hints against the tables that declare them, and suggests what was meant. */
#include "param/hints.h"
#include "util/text.h"

#include <stdio.h>
#include <string.h>

/* Steps through the rows of all tables. */
typedef struct {
    mpool_hint_tables_fn tables;
    const void *arg;
    size_t table;
    const mpool_option_t *row;
} cursor_t;

static const mpool_option_t *next_row(cursor_t *cursor)
{
    while (!cursor->row || !cursor->row->name) {
        if (!(cursor->row = cursor->tables(cursor->arg, cursor->table++)))
            return NULL;
    }
    return cursor->row++;
}

static mpool_status_t fail_unknown_key(const char *key, cursor_t cursor)
{
    mpool_nearest_t nearest = {.typed = key};
    for (const mpool_option_t *row; (row = next_row(&cursor));)
        mpool_nearest_offer(&nearest, row->name, strlen(row->name));
    return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                      "unknown hint '%.80s'; did you mean %s? `mpool_info --all` lists them", key,
                      nearest.best);
}

static mpool_status_t fail_unknown_value(const mpool_hint_t *hint, const mpool_option_t *declared,
                                         cursor_t cursor)
{
    mpool_nearest_t nearest = {.typed = hint->text};
    char known[MPOOL_ALLOWED_MAX] = "";
    for (const mpool_option_t *row; (row = next_row(&cursor));) {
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

mpool_status_t mpool_hint_check(mpool_hint_t *hint, mpool_hint_tables_fn tables, const void *arg)
{
    const mpool_option_t *declared = NULL;
    const cursor_t start = {.tables = tables, .arg = arg};
    cursor_t cursor = start;
    for (const mpool_option_t *row; (row = next_row(&cursor));) {
        if (strcmp(row->name, hint->key) != 0)
            continue;
        if (mpool_option_parse(row, hint->text, &hint->value))
            return MPOOL_OK;
        declared = row;
    }
    return declared ? fail_unknown_value(hint, declared, start)
                    : fail_unknown_key(hint->key, start);
}

mpool_status_t mpool_hints_check(mpool_hints_t *hints, mpool_hint_tables_fn tables, const void *arg)
{
    for (mpool_hint_t *hint = hints->items; hint < hints->items + hints->count; hint++) {
        mpool_status_t status = mpool_hint_check(hint, tables, arg);
        if (status != MPOOL_OK)
            return status;
        if (hint > hints->items && strcmp(hint[-1].key, hint->key) == 0 &&
            strcmp(mpool_hint_spelling(hint - 1), mpool_hint_spelling(hint)) != 0)
            return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "hint %s is both '%.80s' and '%.80s'; keep one",
                              hint->key, hint[-1].text, hint->text);
    }
    return MPOOL_OK;
}
