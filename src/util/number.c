#include "util/number.h"

#include "util/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

__extension__ typedef unsigned __int128 wide_t;

static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    c |= 0x20;
    return c >= 'a' && c <= 'f' ? (unsigned)(c - 'a') + 10 : 16;
}

static bool is_hex(const char *text)
{
    return text[0] == '0' && (text[1] | 0x20) == 'x';
}

static const char *skip_blanks(const char *text)
{
    while (mpool_text_blank(text))
        text += mpool_text_blank(text);
    return text;
}

/* Returns the end of the digits, or NULL if there are none or they pass INT64_MAX. */
static const char *read_whole(const char *text, uint64_t *value)
{
    unsigned radix = is_hex(text) ? 16 : 10;
    text += radix == 16 ? 2 : 0;
    if (digit_value(*text) >= radix)
        return NULL;
    for (*value = 0; digit_value(*text) < radix; text++) {
        if (*value > ((uint64_t)INT64_MAX - digit_value(*text)) / radix)
            return NULL;
        *value = *value * radix + digit_value(*text);
    }
    return text;
}

bool mpool_parse_int(const char *text, int64_t *value)
{
    uint64_t magnitude = 0;
    const char *end = read_whole(text + (*text == '-' || *text == '+'), &magnitude);
    if (!end || *end)
        return false;
    *value = *text == '-' ? -(int64_t)magnitude : (int64_t)magnitude;
    return true;
}

bool mpool_parse_bool(const char *text, int64_t *value)
{
    static const char *const words[] = {"0",   "1",   "false", "true",     "no",
                                        "yes", "off", "on",    "disabled", "enabled"};
    for (size_t i = 0; i < MPOOL_COUNT_OF(words); i++) {
        if (mpool_text_equal_nocase(text, words[i])) {
            *value = (int64_t)(i % 2);
            return true;
        }
    }
    return false;
}

static bool read_unit(const char *text, unsigned *shift)
{
    static const char letters[] = "kmgtp";
    const char *letter = *text ? strchr(letters, *text | 0x20) : NULL;
    *shift = letter ? 10 * (unsigned)(letter - letters + 1) : 0;
    text += letter != NULL;
    return !*text || mpool_text_equal_nocase(text, "b") ||
           (letter && mpool_text_equal_nocase(text, "ib"));
}

bool mpool_parse_size(const char *text, int64_t *value)
{
    uint64_t whole = 0;
    uint64_t fraction = 0;
    uint64_t scale = 1;
    const char *at = *text == '.' ? text : read_whole(text, &whole);
    if (!at)
        return false;
    if (*at == '.' && !is_hex(text)) {
        for (at++; digit_value(*at) < 10 && scale < UINT64_MAX / 10; at++, scale *= 10)
            fraction = fraction * 10 + digit_value(*at);
        if (scale == 1)
            return false;
    }
    unsigned shift = 0;
    /* "4.096" may be a German 4096, so a fraction of plain bytes is refused. */
    if (!read_unit(skip_blanks(at), &shift) || (shift == 0 && scale > 1))
        return false;
    wide_t bytes = ((wide_t)whole << shift) + (((wide_t)fraction << shift) + scale - 1) / scale;
    if (bytes > INT64_MAX)
        return false;
    *value = (int64_t)bytes;
    return true;
}

static const char *read_member(const char *text, uint64_t *member)
{
    text = read_whole(skip_blanks(text), member);
    return text && *member < MPOOL_SET_BITS ? skip_blanks(text) : NULL;
}

bool mpool_parse_set(const char *text, mpool_set_t *set)
{
    mpool_set_t members = {{0}};
    do {
        uint64_t first = 0;
        text = read_member(text, &first);
        uint64_t last = first;
        if (text && *text == '-')
            text = read_member(text + 1, &last);
        if (!text || last < first || (*text && *text != ','))
            return false;
        while (first <= last)
            mpool_set_add(&members, (unsigned)first++);
    } while (*text++);
    *set = members;
    return true;
}

void mpool_format_set(const mpool_set_t *set, char *text, size_t capacity)
{
    text[0] = '\0';
    for (unsigned member = 0; member < MPOOL_SET_BITS; member++) {
        if (!mpool_set_has(set, member))
            continue;
        if (!mpool_set_has(set, member - 1))
            mpool_text_append(text, capacity, "%s%u", text[0] ? "," : "", member);
        else if (!mpool_set_has(set, member + 1))
            mpool_text_append(text, capacity, "-%u", member);
    }
}

mpool_size_text_t mpool_format_size(uint64_t bytes)
{
    mpool_size_text_t result;
    if (bytes < 1024) {
        snprintf(result.text, sizeof result.text, "%" PRIu64 " B", bytes);
        return result;
    }
    unsigned power = mpool_highest_bit(bytes) / 10;
    unsigned tenths = (unsigned)(((wide_t)bytes * 20 >> (10 * power)) + 1) / 2;
    char unit = "KMGTPE"[power - 1];
    if (bytes % (UINT64_C(1) << (10 * power)) == 0)
        snprintf(result.text, sizeof result.text, "%u %ciB", tenths / 10, unit);
    else
        snprintf(result.text, sizeof result.text, "%u.%u %ciB", tenths / 10, tenths % 10, unit);
    return result;
}
