/* The syntax of hints: comma-separated `key=value`, with Open MPI's spellings made ours. */
#ifndef MPOOL_BASE_HINTS_H
#define MPOOL_BASE_HINTS_H

#include "base/option.h"

#define MPOOL_MOST_HINTS 32

typedef struct {
    const char *key;  /* lower case */
    const char *text; /* as typed, without blanks and quotes around it */
    mpool_option_value_t value;
} mpool_hint_t;

/* Sorted by key. A key that was typed twice is here twice. */
typedef struct {
    size_t count;
    mpool_hint_t items[MPOOL_MOST_HINTS];
    char storage[MPOOL_VALUE_MAX + 1];
} mpool_hints_t;

mpool_status_t mpool_hints_parse(const char *text, mpool_hints_t *hints);
const mpool_hint_t *mpool_hints_find(const mpool_hints_t *hints, const char *key);

static inline const char *mpool_hint_spelling(const mpool_hint_t *hint)
{
    return hint->value.spelling[0] ? hint->value.spelling : hint->text;
}

#endif
