#include "param/hints.h"

#include "param/spellings.h"
#include "util/text.h"

#include <string.h>

static char *skip_blanks(char *text)
{
    while (mpool_text_blank(text))
        text += mpool_text_blank(text);
    return text;
}

/* A comma ends an item, except in quotes or within a list such as node=0,2. */
static char *item_end(char *item)
{
    char *at = item + strcspn(item, ",=");
    if (*at != '=')
        return at;
    char *past_quote = mpool_text_skip_quoted(skip_blanks(at + 1));
    for (at = strchrnul(past_quote ? past_quote : at, ','); *at; at = strchrnul(at + 1, ',')) {
        const char *next = skip_blanks(at + 1);
        if (*next < '0' || *next > '9' || next[strcspn(next, ",=")] == '=')
            break;
    }
    return at;
}

/* Drops the items of this key that lie in the first `replaceable` bytes of the text. */
static void drop_replaced(mpool_hints_t *hints, const char *key, size_t replaceable)
{
    size_t kept = 0;
    for (size_t i = 0; i < hints->count; i++) {
        if (strcmp(hints->items[i].key, key) != 0 || hints->items[i].offset >= replaceable)
            hints->items[kept++] = hints->items[i];
    }
    hints->count = kept;
}

static mpool_status_t insert(mpool_hints_t *hints, mpool_hint_t hint)
{
    if (hints->count == MPOOL_MOST_HINTS)
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "there are more hints than the limit of %d",
                          MPOOL_MOST_HINTS);
    size_t at = hints->count++;
    for (; at > 0 && strcmp(hints->items[at - 1].key, hint.key) > 0; at--)
        hints->items[at] = hints->items[at - 1];
    hints->items[at] = hint;
    return MPOOL_OK;
}

static mpool_status_t add_item(mpool_hints_t *hints, char *item, size_t replaceable)
{
    char *value = item;
    char *key = mpool_text_lower(mpool_text_trim(strsep(&value, "=")));
    if (!value && !*key)
        return MPOOL_OK;
    if (!value || !*key)
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "'%s%.80s' is no hint; write key=value, such as type=hbw",
                          value ? "=" : "", value ? value : key);
    value = mpool_text_unquote(value);
    if (!value || !*value)
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "hint %.80s %s", key,
                          value ? "has no value; give it one, or leave it out"
                                : "opens a quote and never closes it");
    if (!mpool_text_quotes_for(value))
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "hint %.80s has every kind of quote in it; drop one",
                          key);
    if (strcmp(key, "mpool") == 0)
        mpool_text_lower(value);
    mpool_hint_t hint = {.key = mpool_respell_hint_key(key),
                         .offset = (size_t)(item - hints->storage)};
    hint.text = mpool_respell_hint_value(hint.key, value);
    drop_replaced(hints, hint.key, replaceable);
    return insert(hints, hint);
}

static mpool_status_t respell_hugepage(mpool_hints_t *hints)
{
    bool is_named = false;
    for (mpool_hint_t *hint = hints->items; hint < hints->items + hints->count; hint++) {
        if (strcmp(hint->key, "mpool") == 0 && strcmp(hint->text, MPOOL_HUGEPAGE) == 0) {
            hint->text = MPOOL_HUGEPAGE_COMPONENT;
            is_named = true;
        }
    }
    return is_named && !mpool_hints_find(hints, "page_size")
               ? insert(hints, (mpool_hint_t){.key = "page_size", .text = MPOOL_HUGEPAGE_PAGE_SIZE})
               : MPOOL_OK;
}

mpool_status_t mpool_hints_parse(const char *text, mpool_hints_t *hints)
{
    if (mpool_text_copy_with_home(text, "=", hints->storage, sizeof hints->storage) >
        MPOOL_VALUE_MAX)
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "the hints '%.40s...' are longer than the limit of 4 KiB", text);
    hints->count = 0;
    char *rest = mpool_text_unquote(hints->storage);
    if (!rest)
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT, "the hints open a quote and never close it");
    mpool_status_t status = MPOOL_OK;
    for (size_t replaceable = 0; *rest && status == MPOOL_OK;) {
        if (*skip_blanks(rest) == '+') {
            rest = skip_blanks(rest) + 1;
            replaceable = (size_t)(rest - hints->storage);
        }
        char *item = rest;
        char *end = item_end(item);
        rest = end + (*end != '\0');
        *end = '\0';
        status = add_item(hints, item, replaceable);
    }
    return status == MPOOL_OK ? respell_hugepage(hints) : status;
}

void mpool_hint_append(const mpool_hint_t *hint, char *text, size_t capacity)
{
    const char *spelling = mpool_hint_spelling(hint);
    const mpool_quotes_t *quotes = mpool_text_quotes_for(spelling);
    mpool_text_append(text, capacity, "%s%s=%s%s%s", text[0] ? "," : "", hint->key, quotes->open,
                      spelling, quotes->close);
}

const mpool_hint_t *mpool_hints_find(const mpool_hints_t *hints, const char *key)
{
    for (size_t i = 0; i < hints->count; i++) {
        if (strcmp(hints->items[i].key, key) == 0)
            return &hints->items[i];
    }
    return NULL;
}
