#include "util/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const mpool_quotes_t quotes[] = {
    {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

static size_t prefix_length(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? length : 0;
}

size_t mpool_text_blank(const char *text)
{
    static const char *const wide[] = {"\u00a0", "\u202f", "\u200b", "\ufeff"};
    if (*text == ' ' || (*text >= '\t' && *text <= '\r'))
        return 1;
    for (size_t i = 0; (unsigned char)*text >= 0x80 && i < MPOOL_COUNT_OF(wide); i++) {
        size_t length = prefix_length(text, wide[i]);
        if (length)
            return length;
    }
    return 0;
}

char *mpool_text_trim(char *text)
{
    while (mpool_text_blank(text))
        text += mpool_text_blank(text);
    char *end = text;
    for (char *at = text; *at;) {
        size_t blank = mpool_text_blank(at);
        at += blank ? blank : 1;
        if (!blank)
            end = at;
    }
    *end = '\0';
    return text;
}

char *mpool_text_skip_quoted(char *text)
{
    for (size_t i = 0; i < MPOOL_COUNT_OF(quotes); i++) {
        size_t length = prefix_length(text, quotes[i].open);
        if (length) {
            char *close = strstr(text + length, quotes[i].close);
            return close ? close + length : NULL;
        }
    }
    return text;
}

char *mpool_text_unquote(char *text)
{
    text = mpool_text_trim(text);
    char *end = mpool_text_skip_quoted(text);
    if (!end)
        return NULL;
    if (end == text || *end)
        return text;
    size_t length = (unsigned char)*text < 0x80 ? 1 : strlen("\u201c");
    *(end - length) = '\0';
    return text + length;
}

const mpool_quotes_t *mpool_text_quotes_for(const char *text)
{
    static const mpool_quotes_t none = {"", ""};
    bool plain = true;
    for (const char *at = text; *at; at++) {
        bool in_list = *at == ',' && at[1] >= '0' && at[1] <= '9';
        plain &= in_list || (*at > ' ' && *at < 0x7f && !strchr(",=\"'", *at));
    }
    if (plain)
        return &none;
    for (size_t i = 0; i < MPOOL_COUNT_OF(quotes); i++) {
        if (!strstr(text, quotes[i].close))
            return &quotes[i];
    }
    return NULL;
}

static char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

char *mpool_text_lower(char *text)
{
    for (char *at = text; *at; at++)
        *at = lower(*at);
    return text;
}

bool mpool_text_equal_nocase(const char *a, const char *b)
{
    for (; *a && lower(*a) == lower(*b); a++)
        b++;
    return *a == *b;
}

static size_t blank_or_quote(const char *text)
{
    size_t length = mpool_text_blank(text);
    for (size_t i = 0; !length && i < MPOOL_COUNT_OF(quotes); i++)
        length = prefix_length(text, quotes[i].open);
    return length;
}

size_t mpool_text_copy_with_home(const char *text, const char *separators, char *copy,
                                 size_t capacity)
{
    size_t length = 0;
    for (bool path_starts = true; *text;) {
        const char *home = path_starts && prefix_length(text, "~/") ? secure_getenv("HOME") : NULL;
        size_t skipped = blank_or_quote(text);
        size_t step = mpool_max(skipped, 1);
        const char *part = home ? home : text;
        for (size_t left = home ? strlen(home) : step; left > 0; left--, part++, length++) {
            if (length < capacity)
                copy[length] = *part;
        }
        path_starts = skipped ? path_starts : strchr(separators, *text) != NULL;
        text += step;
    }
    if (capacity)
        copy[mpool_min(length, capacity - 1)] = '\0';
    return length;
}

void mpool_text_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, capacity - used, format, args);
    va_end(args);
}

void mpool_nearest_offer(mpool_nearest_t *nearest, const char *candidate, size_t length)
{
    size_t row[sizeof nearest->best];
    length = mpool_min(length, sizeof nearest->best - 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; nearest->typed[i] && i < sizeof nearest->best; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (lower(nearest->typed[i]) != lower(candidate[j - 1]));
            diagonal = row[j];
            row[j] = mpool_min(replaced, mpool_min(row[j], row[j - 1]) + 1);
        }
    }
    /* What was typed may be a whole word of a longer name, as "cuda" is of "cuda:device". */
    size_t typed_length = strlen(nearest->typed);
    bool begins_it = typed_length < length && row[typed_length] == 0 &&
                     ispunct((unsigned char)candidate[typed_length]);
    size_t distance = begins_it ? 1 : row[length];
    if (!nearest->best[0] || distance < nearest->distance) {
        nearest->distance = distance;
        memcpy(nearest->best, candidate, length);
        nearest->best[length] = '\0';
    }
}
