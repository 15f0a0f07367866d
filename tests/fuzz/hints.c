/* Any hints are refused with a reason, or have a canonical form that means the same. */
#include "base/request.h"
#include "base/runtime.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    REQUIRE(mpool_runtime_is_open() || mpool_init() == MPOOL_OK);
    char *text = text_of(data, size);
    mpool_request_t *request = NULL;
    mpool_request_t *again = NULL;
    mpool_status_t status = mpool_request_new(text, NULL, &request);
    REQUIRE(status == MPOOL_OK ||
            (status == MPOOL_ERR_BAD_HINT && strlen(mpool_last_error()) > 20));
    if (status == MPOOL_OK && strlen(request->canonical) <= MPOOL_VALUE_MAX) {
        REQUIRE(mpool_request_new(request->canonical, NULL, &again) == MPOOL_OK);
        REQUIRE(strcmp(again->canonical, request->canonical) == 0);
    }
    free(again);
    free(request);
    free(text);
    return 0;
}
