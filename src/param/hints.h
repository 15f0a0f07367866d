/* The syntax of hints: comma-separated `key=value`, with Open MPI's spellings made ours. */
#ifndef MPOOL_PARAM_HINTS_H
#define MPOOL_PARAM_HINTS_H

#include "param/option.h"

#define MPOOL_MOST_HINTS 32

typedef struct {
    const char *key;  /* lower case */
    const char *text; /* as typed, without blanks and quotes around it */
    mpool_option_value_t value;
    size_t offset; /* in the text */
} mpool_hint_t;

/* Sorted by key. A key that was typed twice is here twice. */
typedef struct {
    size_t count;
    mpool_hint_t items[MPOOL_MOST_HINTS];
    char storage[MPOOL_VALUE_MAX + 1];
} mpool_hints_t;

/* After a plus sign, as in "size=1G,+size=2G", hints replace the earlier ones of their keys. */
mpool_status_t mpool_hints_parse(const char *text, mpool_hints_t *hints);

/* The tables that declare hints: returns the one at `index`, or NULL after the last. */
typedef const mpool_option_t *(*mpool_hint_tables_fn)(const void *arg, size_t index);

/* Reads a hint's value as the first table that understands it does, or suggests another. */
mpool_status_t mpool_hint_check(mpool_hint_t *hint, mpool_hint_tables_fn tables, const void *arg);

/* The same for each hint. It also refuses a key that has two values. */
mpool_status_t mpool_hints_check(mpool_hints_t *hints, mpool_hint_tables_fn tables,
                                 const void *arg);

/* Appends ",key=value", quoted so that it reads back. */
void mpool_hint_append(const mpool_hint_t *hint, char *text, size_t capacity);

const mpool_hint_t *mpool_hints_find(const mpool_hints_t *hints, const char *key);

static inline const char *mpool_hint_spelling(const mpool_hint_t *hint)
{
    return hint->value.spelling[0] ? hint->value.spelling : hint->text;
}

#endif
