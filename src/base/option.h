/* The rows that declare parameters and hints, and the checking of a value against one. */
#ifndef MPOOL_BASE_OPTION_H
#define MPOOL_BASE_OPTION_H

#include <mpool/param.h>
#include <stdbool.h>

/* The longest set of hints, and the longest value of a parameter. */
#define MPOOL_VALUE_MAX 4096
#define MPOOL_ALLOWED_MAX 768

typedef struct {
    mpool_option_t *rows;
    size_t count;
} mpool_option_table_t;

typedef struct {
    int64_t number;
    char spelling[128]; /* the one way to write it; empty for text, which stays as it is */
} mpool_option_value_t;

/* Copies and checks a component's table, whose rows may be of another release's size. */
mpool_status_t mpool_option_table_copy(const mpool_option_t *rows, mpool_option_table_t *table);
const mpool_option_t *mpool_option_find(const mpool_option_table_t *table, const char *name);

bool mpool_option_parse(const mpool_option_t *option, const char *text,
                        mpool_option_value_t *value);

/* Steps through "a|b|c": returns the next choice and its length, or NULL. */
const char *mpool_option_next_choice(const char **cursor, size_t *length);

const char *mpool_option_type_name(const mpool_option_t *option);
void mpool_option_describe(const mpool_option_t *option, char allowed[MPOOL_ALLOWED_MAX]);

/* Up to 31 of a-z, 0-9 and '_'. */
bool mpool_is_plain_name(const char *name);

#endif
