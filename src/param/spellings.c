#include "param/spellings.h"

#include "util/number.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *theirs, *ours;
} pair_t;

/* Open MPI takes an enumerator's number as well as its name. The misspellings are its own. */
static const pair_t types[] = {{"default", "dram"}, {"1", "dram"}, {"2", "hbw"}, {0}};
static const pair_t policies[] = {{"perferred_local", "preferred_local"},
                                  {"0", "bind_local"},
                                  {"1", "bind_all"},
                                  {"2", "preferred_local"},
                                  {"3", "interleave_local"},
                                  {"4", "interleave_all"},
                                  {0}};
static const pair_t page_sizes[] = {{"0", "4K"}, {"21", "2M"}, {0}};
static const pair_t kinds[] = {{"hwb_hugetlb", "hbw_hugetlb"}, {0}};
static const pair_t levels[] = {{"none", "-1"},  {"error", "0"}, {"component", "10"},
                                {"warn", "20"},  {"info", "40"}, {"trace", "60"},
                                {"debug", "80"}, {"max", "100"}, {0}};
static const pair_t letters[] = {{"t", "yes"}, {"y", "yes"}, {"f", "no"}, {"n", "no"}, {0}};

/* A value loses the prefix, and is then looked up. */
static const struct {
    const char *hint, *param, *prefix;
    const pair_t *values;
} tables[] = {
    {"type", "mpool_memkind_default_type", "memkind_", types},
    {"policy", "mpool_memkind_default_policy", "mempolicy_", policies},
    {"page_size", "mpool_memkind_default_page_size", "memkind_mask_page_size_", page_sizes},
    {"kind", "", "memkind_", kinds},
    {"", "mpool_base_verbose", "", levels},
};

static const char *look_up(const pair_t *pairs, const char *text, const char *otherwise)
{
    while (pairs->theirs && !mpool_text_equal_nocase(pairs->theirs, text))
        pairs++;
    return pairs->theirs ? pairs->ours : otherwise;
}

static const char *respell(size_t table, const char *text)
{
    size_t length = strlen(tables[table].prefix);
    char head[32] = "";
    memcpy(head, text, strnlen(text, length));
    if (mpool_text_equal_nocase(head, tables[table].prefix))
        text += length;
    return look_up(tables[table].values, text, text);
}

const char *mpool_respell_param_name(const char *name)
{
    static const pair_t names[] = {
        {"mpool_memkind_default_bits", "mpool_memkind_default_page_size"},
        {"mpool_memkind_verbose", "mpool_base_verbose"},
        {0}};
    return look_up(names, name, name);
}

const char *mpool_respell_hint_key(const char *key)
{
    static const pair_t keys[] = {{"kind_bits", "page_size"}, {"partition", "kind"}, {0}};
    return look_up(keys, key, key);
}

const char *mpool_respell_hint_value(const char *our_key, const char *text)
{
    for (size_t i = 0; i < MPOOL_COUNT_OF(tables); i++) {
        if (strcmp(our_key, tables[i].hint) == 0)
            return respell(i, text);
    }
    return text;
}

bool mpool_parse_param(const char *name, const mpool_option_t *option, const char *text,
                       mpool_option_value_t *value)
{
    for (size_t i = 0; i < MPOOL_COUNT_OF(tables); i++) {
        if (strcmp(name, tables[i].param) == 0)
            text = respell(i, text);
    }
    int64_t number = 0;
    char digits[24];
    if (option->type == MPOOL_TYPE_BOOL && mpool_parse_int(text, &number)) {
        text = number ? "yes" : "no";
    } else if (option->type == MPOOL_TYPE_BOOL) {
        text = look_up(letters, text, text);
    } else if (option->type == MPOOL_TYPE_INT && mpool_parse_size(text, &number)) {
        snprintf(digits, sizeof digits, "%" PRId64, number);
        text = digits;
    }
    return mpool_option_parse(option, text, value);
}

const char *mpool_advice_for_param(const char *name)
{
    static const pair_t advice[] = {
        {"mpool_hugepage_page_size", "put page_size= in mpool_base_default_hints"},
        {"mpool_hugepage_priority", "put mpool=hugepage in mpool_base_default_hints"},
        {"mpool_memkind_default_partition", "put kind= in mpool_base_default_hints"},
        {"mpool_base_default_priority", "set mpool_system_priority"},
        {0}};
    return look_up(advice, name, NULL);
}
