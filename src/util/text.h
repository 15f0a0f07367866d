/* Text as people type it. Nothing here depends on the host program's locale. */
#ifndef MPOOL_UTIL_TEXT_H
#define MPOOL_UTIL_TEXT_H

#include "util/compiler.h"

/* The bytes of the blank at `text`, or 0. Web pages and editors add no-break spaces and BOMs. */
size_t mpool_text_blank(const char *text);

/* These three work in place. Unquoting takes typographic quotes too; NULL if one is left open. */
char *mpool_text_trim(char *text);
char *mpool_text_unquote(char *text);
char *mpool_text_lower(char *text);

/* Past the quotation that starts at `text`; `text` if none does; NULL if it never closes. */
char *mpool_text_skip_quoted(char *text);

typedef struct {
    const char *open, *close;
} mpool_quotes_t;

/* The quotes, perhaps empty, in which a hint's value reads back as it is; NULL if none do. */
const mpool_quotes_t *mpool_text_quotes_for(const char *text);

bool mpool_text_equal_nocase(const char *a, const char *b);

/*
 * Copies text, with $HOME for each "~/" that starts it or follows one of the `separators`, past
 * blanks and quotes. It returns the whole length and cuts the copy off, as snprintf() does.
 */
size_t mpool_text_copy_with_home(const char *text, const char *separators, char *copy,
                                 size_t capacity);

/* Appends to a string, and cuts it off at `capacity`. */
void mpool_text_append(char *text, size_t capacity, const char *format, ...) MPOOL_PRINTF(3);

/* Finds the candidate that is fewest edits away from `typed`. Start with `{.typed = ...}`. */
typedef struct {
    const char *typed;
    size_t distance;
    char best[96];
} mpool_nearest_t;

void mpool_nearest_offer(mpool_nearest_t *nearest, const char *candidate, size_t length);

#endif
