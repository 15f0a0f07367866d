#include "pool/request.h"

#include "util/number.h"

#include <string.h>

const char *mpool_request_hint(const mpool_request_t *request, const char *key)
{
    const mpool_hint_t *hint = mpool_hints_find(&request->hints, key);
    return hint ? mpool_hint_spelling(hint) : NULL;
}

int64_t mpool_request_number(const mpool_request_t *request, const char *key, int64_t absent)
{
    const mpool_hint_t *hint = mpool_hints_find(&request->hints, key);
    return hint ? hint->value.number : absent;
}

const mpool_options_t *mpool_request_options(const mpool_request_t *request)
{
    return &request->options;
}

mpool_t *mpool_request_pool(const mpool_request_t *request)
{
    return request->pool;
}

mpool_status_t mpool_request_bytes(const mpool_request_t *request, const char *key,
                                   uint64_t capacity, uint64_t *bytes)
{
    static const mpool_option_t size_or_share = {MPOOL_OPTION("", MPOOL_TYPE_SHARE, "")};
    const char *text = mpool_request_hint(request, key);
    mpool_option_value_t value;
    if (!text)
        return MPOOL_OK;
    if (!mpool_option_parse(&size_or_share, text, &value) || (value.number < 0 && !capacity))
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "%s=%.80s means nothing to the %s component's heap; give a size in "
                          "bytes, such as 64M",
                          key, text, request->component);
    uint64_t percent = (uint64_t)-value.number;
    *bytes = value.number >= 0 ? (uint64_t)value.number
                               : capacity / 100 * percent + capacity % 100 * percent / 100;
    return MPOOL_OK;
}

mpool_status_t mpool_request_check_size(uint64_t size, size_t granularity)
{
    if (size >= granularity)
        return MPOOL_OK;
    return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                      "size=%s is less than this memory's smallest segment; give at least %s",
                      mpool_format_size(size).text, mpool_format_size(granularity).text);
}
