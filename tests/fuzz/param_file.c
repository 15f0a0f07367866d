/* Any file is refused by name, or means the same with a BOM and with CRLF. */
#include "fuzz.h"
#include "param/settings.h"
#include "util/log.h"

static mpool_status_t parse(char *text, size_t size, mpool_setting_t **list)
{
    mpool_status_t status = mpool_param_file_parse("fuzzed", text, size, list);
    REQUIRE(status == MPOOL_OK ||
            (status == MPOOL_ERR_BAD_PARAM && strstr(mpool_last_error(), "fuzzed")));
    free(text);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mpool_log_set_verbosity(-1);
    char *windows = malloc(2 * size + 4);
    REQUIRE(windows);
    char *end = stpcpy(windows, "\xef\xbb\xbf");
    for (size_t i = 0; i < size; *end++ = (char)data[i++]) {
        if (data[i] == '\n' && (i == 0 || data[i - 1] != '\r'))
            *end++ = '\r';
    }
    mpool_setting_t *plain = NULL;
    mpool_setting_t *other = NULL;
    REQUIRE(parse(text_of(data, size), size, &plain) ==
            parse(windows, (size_t)(end - windows), &other));
    const mpool_setting_t *a = plain;
    const mpool_setting_t *b = other;
    for (; a && b; a = a->next, b = b->next)
        REQUIRE(!strcmp(a->name, b->name) && !strcmp(a->value, b->value) &&
                !strcmp(a->source, b->source));
    REQUIRE(!a && !b);
    mpool_settings_free(plain);
    mpool_settings_free(other);
    return 0;
}
