/* The rows that declare parameters and hints, and the checking of a value against one. */
#ifndef MPOOL_PARAM_OPTION_H
#define MPOOL_PARAM_OPTION_H

#include <mpool/param.h>
#include <stdbool.h>

/* The longest set of hints, and the longest value of a parameter. */
#define MPOOL_VALUE_MAX 4096
#define MPOOL_ALLOWED_MAX 768

typedef struct {
    int64_t number;
    char spelling[128]; /* the one way to write it; empty for text, which stays as it is */
} mpool_option_value_t;

/* A table ends with a row of zeros. */
#define MPOOL_OPTION_EACH(row, table)                                                              \
    for (const mpool_option_t *(row) = (table); (row)->name; (row)++)

/* Copies a component's table into metadata and checks it. Its rows may be another release's. */
mpool_status_t mpool_option_table_copy(const mpool_option_t *rows, mpool_option_t **table);
const mpool_option_t *mpool_option_find(const mpool_option_t *table, const char *name);

bool mpool_option_parse(const mpool_option_t *option, const char *text,
                        mpool_option_value_t *value);

/* Steps through "a|b|c": returns the next choice and its length, or NULL. */
const char *mpool_option_next_choice(const char **cursor, size_t *length);

const char *mpool_option_type_name(const mpool_option_t *option);
void mpool_option_describe(const mpool_option_t *option, char allowed[MPOOL_ALLOWED_MAX]);

/* Up to 31 of a-z, 0-9 and '_'. */
bool mpool_is_plain_name(const char *name);

#endif
