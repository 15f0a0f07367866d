#include "param/option.h"

#include "util/error.h"
#include "util/number.h"
#include "util/sized.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool mpool_is_plain_name(const char *name)
{
    size_t length = name ? strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_") : 0;
    return length > 0 && length < 32 && !name[length];
}

static const mpool_option_t *next_row(const mpool_option_t *row)
{
    return (const void *)((const char *)row + row->struct_size);
}

static mpool_status_t read_row(mpool_option_t *table, size_t index, const mpool_option_t *theirs)
{
    mpool_option_t row;
    mpool_status_t status = mpool_sized_read(
        &row, sizeof row, theirs, MPOOL_SIZE_THROUGH(mpool_option_t, max), "mpool_option_t");
    if (status != MPOOL_OK)
        return status;
    if (!mpool_is_plain_name(row.name) || mpool_option_find(table, row.name))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "row %zu of a table needs a name of its own, of a-z, 0-9 and '_'", index);
    if ((unsigned)row.type > MPOOL_TYPE_SHARE || (row.type == MPOOL_TYPE_CHOICE && !row.choices))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "'%s' has an unknown type, or lacks its choices",
                          row.name);
    row.help = row.help ? row.help : "";
    table[index] = row;
    return MPOOL_OK;
}

mpool_status_t mpool_option_table_copy(const mpool_option_t *rows, mpool_option_t **table)
{
    mpool_option_t *copy = NULL;
    for (size_t count = 0;; count++, rows = next_row(rows)) {
        mpool_option_t *grown =
            mpool_metadata_grow(copy, count * sizeof *copy, (count + 1) * sizeof *copy);
        if (grown && (!rows || (!rows->struct_size && !rows->name))) {
            *table = grown;
            return MPOOL_OK;
        }
        copy = grown ? grown : copy;
        mpool_status_t status = grown ? read_row(copy, count, rows) : MPOOL_FAIL_METADATA();
        if (status != MPOOL_OK) {
            mpool_metadata_free(copy);
            return status;
        }
    }
}

const mpool_option_t *mpool_option_find(const mpool_option_t *table, const char *name)
{
    MPOOL_OPTION_EACH (row, table) {
        if (strcmp(row->name, name) == 0)
            return row;
    }
    return NULL;
}

const char *mpool_option_next_choice(const char **cursor, size_t *length)
{
    const char *choice = *cursor;
    if (!choice || !*choice)
        return NULL;
    *length = strcspn(choice, "|");
    *cursor += *length + (choice[*length] == '|');
    return choice;
}

/* A choice that is a size, such as 2M, matches every spelling of that size. */
static bool matches_choice(const char *text, const char *choice)
{
    int64_t typed = 0;
    int64_t offered = 0;
    return mpool_text_equal_nocase(text, choice) ||
           (mpool_parse_size(text, &typed) && mpool_parse_size(choice, &offered) &&
            typed == offered);
}

static bool parse_choice(const char *choices, const char *text, mpool_option_value_t *value)
{
    size_t length = 0;
    for (const char *choice; (choice = mpool_option_next_choice(&choices, &length));
         value->number++) {
        snprintf(value->spelling, sizeof value->spelling, "%.*s", (int)length, choice);
        if (matches_choice(text, value->spelling))
            return true;
    }
    return false;
}

static bool is_ranged(const mpool_option_t *option)
{
    return option->min != 0 || option->max != 0;
}

static bool parse_number(const mpool_option_t *option, const char *text,
                         mpool_option_value_t *value)
{
    bool parsed = option->type == MPOOL_TYPE_INT ? mpool_parse_int(text, &value->number)
                                                 : mpool_parse_size(text, &value->number);
    snprintf(value->spelling, sizeof value->spelling, "%" PRId64, value->number);
    return parsed &&
           (!is_ranged(option) || (value->number >= option->min && value->number <= option->max));
}

static bool parse_percent(const char *text, mpool_option_value_t *value)
{
    char *end = NULL;
    long percent = strtol(text, &end, 10);
    if (strcmp(end + strspn(end, " "), "%") != 0 || percent < 1 || percent > 100)
        return false;
    value->number = -percent;
    snprintf(value->spelling, sizeof value->spelling, "%ld%%", percent);
    return true;
}

static bool parse_list(const char *text, mpool_option_value_t *value)
{
    mpool_set_t set;
    if (!mpool_parse_set(text, &set))
        return false;
    mpool_format_set(&set, value->spelling, sizeof value->spelling);
    if (strlen(value->spelling) == sizeof value->spelling - 1)
        value->spelling[0] = '\0';
    return true;
}

bool mpool_option_parse(const mpool_option_t *option, const char *text, mpool_option_value_t *value)
{
    *value = (mpool_option_value_t){0};
    switch (option->type) {
    case MPOOL_TYPE_CHOICE:
        return parse_choice(option->choices, text, value);
    case MPOOL_TYPE_BOOL:
        if (!mpool_parse_bool(text, &value->number))
            return false;
        snprintf(value->spelling, sizeof value->spelling, value->number ? "yes" : "no");
        return true;
    case MPOOL_TYPE_INT:
    case MPOOL_TYPE_SIZE:
        return parse_number(option, text, value);
    case MPOOL_TYPE_SHARE:
        return parse_percent(text, value) || parse_number(option, text, value);
    case MPOOL_TYPE_LIST:
        return parse_list(text, value);
    default:
        return true;
    }
}

const char *mpool_option_type_name(const mpool_option_t *option)
{
    static const char *const names[] = {"text", "choice", "bool", "int", "size", "list", "share"};
    return names[option->type];
}

void mpool_option_describe(const mpool_option_t *option, char allowed[MPOOL_ALLOWED_MAX])
{
    static const char *const kinds[] = {
        [MPOOL_TYPE_TEXT] = "any text",
        [MPOOL_TYPE_CHOICE] = "",
        [MPOOL_TYPE_BOOL] = "yes or no (also 1/0, true/false, on/off, enabled/disabled)",
        [MPOOL_TYPE_INT] = "a whole number",
        [MPOOL_TYPE_SIZE] = "a size such as 4096, 64K or 1.5G",
        [MPOOL_TYPE_LIST] = "numbers below 1024 and ranges, such as 0,2-3",
        [MPOOL_TYPE_SHARE] = "a size such as 1.5G, or a share such as 50%",
    };
    snprintf(allowed, MPOOL_ALLOWED_MAX, "%s", kinds[option->type]);
    const char *choices = option->type == MPOOL_TYPE_CHOICE ? option->choices : NULL;
    size_t length = 0;
    for (const char *choice; (choice = mpool_option_next_choice(&choices, &length));)
        mpool_text_append(allowed, MPOOL_ALLOWED_MAX, "%s%.*s", allowed[0] ? ", " : "", (int)length,
                          choice);
    if (is_ranged(option) && option->max == INT64_MAX)
        mpool_text_append(allowed, MPOOL_ALLOWED_MAX, ", at least %" PRId64, option->min);
    else if (is_ranged(option))
        mpool_text_append(allowed, MPOOL_ALLOWED_MAX, ", from %" PRId64 " to %" PRId64, option->min,
                          option->max);
}
