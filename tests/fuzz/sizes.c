/* Sizes, numbers and node lists, against the C library's reading of the same digits. */
#include "fuzz.h"
#include "util/number.h"

#include <ctype.h>
#include <math.h>

static void check_size(const char *text, int64_t value)
{
    REQUIRE(value >= 0);
    char *unit = NULL;
    long double number = strtold(text, &unit);
    if (!isdigit((unsigned char)*text) || strpbrk(text, "xXeE"))
        return;
    const char *letter = strpbrk(unit, "kKmMgGtTpP");
    int power = letter ? 1 + (int)(strchr("kmgtp", tolower(*letter)) - "kmgtp") : 0;
    long double exact = ldexpl(number, 10 * power);
    REQUIRE(fabsl((long double)value - exact) <= 1 + exact * 1e-15L);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    int64_t value = -7;
    if (mpool_parse_size(text, &value))
        check_size(text, value);
    else
        REQUIRE(value == -7);
    if (mpool_parse_int(text, &value) && !strpbrk(text, "xX"))
        REQUIRE(value == strtoll(text, NULL, 10));
    REQUIRE(!mpool_parse_bool(text, &value) || value == 0 || value == 1);
    mpool_set_t set;
    mpool_set_t again;
    char listed[8192];
    if (mpool_parse_set(text, &set) && mpool_set_count(&set)) {
        mpool_format_set(&set, listed, sizeof listed);
        REQUIRE(mpool_parse_set(listed, &again) && memcmp(&set, &again, sizeof set) == 0);
    }
    free(text);
    return 0;
}
