/* Reading and writing numbers, sizes and booleans. A parser sets its output only on success. */
#ifndef MPOOL_UTIL_NUMBER_H
#define MPOOL_UTIL_NUMBER_H

#include "util/compiler.h"

bool mpool_parse_int(const char *text, int64_t *value);
bool mpool_parse_bool(const char *text, int64_t *value);

/* Units are powers of 1024. A fraction needs a unit, and rounds up to a whole byte. */
bool mpool_parse_size(const char *text, int64_t *value);

/* A set of small numbers, such as NUMA nodes. The layout is that of the kernel's node masks. */
#define MPOOL_SET_BITS 1024U
typedef struct {
    unsigned long words[MPOOL_SET_BITS / 64];
} mpool_set_t;

static inline bool mpool_set_has(const mpool_set_t *set, unsigned member)
{
    return member < MPOOL_SET_BITS && (set->words[member / 64] >> (member % 64) & 1);
}

static inline void mpool_set_add(mpool_set_t *set, unsigned member)
{
    if (member < MPOOL_SET_BITS)
        set->words[member / 64] |= 1UL << (member % 64);
}

static inline mpool_set_t mpool_set_and(mpool_set_t a, const mpool_set_t *b)
{
    for (size_t i = 0; i < MPOOL_COUNT_OF(a.words); i++)
        a.words[i] &= b->words[i];
    return a;
}

static inline unsigned mpool_set_count(const mpool_set_t *set)
{
    unsigned count = 0;
    for (size_t i = 0; i < MPOOL_COUNT_OF(set->words); i++)
        count += (unsigned)__builtin_popcountl(set->words[i]);
    return count;
}

static inline bool mpool_set_includes(const mpool_set_t *set, const mpool_set_t *part)
{
    mpool_set_t common = mpool_set_and(*set, part);
    return mpool_set_count(&common) == mpool_set_count(part);
}

/* The first member from `from` on, or MPOOL_SET_BITS. */
static inline unsigned mpool_set_next(const mpool_set_t *set, unsigned from)
{
    while (from < MPOOL_SET_BITS && !mpool_set_has(set, from))
        from++;
    return from;
}

#define MPOOL_SET_EACH(member, set)                                                                \
    for (unsigned(member) = mpool_set_next(set, 0); (member) < MPOOL_SET_BITS;                     \
         (member) = mpool_set_next(set, (member) + 1))

/* Reads and writes "0,2-3". */
bool mpool_parse_set(const char *text, mpool_set_t *set);
void mpool_format_set(const mpool_set_t *set, char *text, size_t capacity);

typedef struct {
    char text[24];
} mpool_size_text_t;

/* "1000 B" or "1.5 MiB". `.text` lasts to the end of the expression, so it suits printf. */
mpool_size_text_t mpool_format_size(uint64_t bytes);

#endif
