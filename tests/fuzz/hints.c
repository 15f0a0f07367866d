/* Any hints are refused with a reason, or have a canonical form that means the same. */
#include "base/runtime.h"
#include "base/selection.h"
#include "fuzz.h"
#include "util/metadata.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static mpool_runtime_t *runtime;
    REQUIRE(runtime || (mpool_init() == MPOOL_OK && mpool_runtime_enter(&runtime) == MPOOL_OK));
    char *text = text_of(data, size);
    mpool_selection_t *request = NULL;
    mpool_selection_t *again = NULL;
    mpool_status_t status = mpool_selection_new(&runtime->registry, text, NULL, &request);
    REQUIRE(status == MPOOL_OK ||
            (status == MPOOL_ERR_BAD_HINT && strlen(mpool_last_error()) > 20));
    if (status == MPOOL_OK && strlen(request->canonical) <= MPOOL_VALUE_MAX) {
        REQUIRE(mpool_selection_new(&runtime->registry, request->canonical, NULL, &again) ==
                MPOOL_OK);
        REQUIRE(strcmp(again->canonical, request->canonical) == 0);
    }
    mpool_metadata_free(again);
    mpool_metadata_free(request);
    free(text);
    return 0;
}
