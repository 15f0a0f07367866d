/* Anonymous memory from the kernel, and pools over a caller's range. */
#include "pages/place.h"

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    mpool_pages_t pages = (mpool_pages_t)(uintptr_t)arg;
    mpool_status_t status = mpool_pages_map(segment, pages);
    return status == MPOOL_OK ? mpool_pages_place(segment, pages, &(mpool_policy_t){0}, false)
                              : status;
}

static mpool_status_t query(const mpool_request_t *request)
{
    if (mpool_request_options(request)->base && mpool_request_hint(request, "page_size"))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "can't choose the page size of a caller's range");
    mpool_pages_t pages = mpool_pages_of(request);
    mpool_status_t status = mpool_pages_check(pages, NULL);
    return status == MPOOL_OK && !mpool_request_options(request)->base
               ? mpool_pages_check_size(request, pages)
               : status;
}

static mpool_status_t open_source(const mpool_request_t *request, mpool_source_t *source)
{
    mpool_pages_t pages = mpool_pages_of(request);
    *source = mpool_pages_source(pages, false);
    source->map = map;
    source->arg = (void *)(uintptr_t)pages;
    return MPOOL_OK;
}

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"), .choices = "dram"},
    MPOOL_PAGE_SIZE_HINT,
    MPOOL_HEAP_HINTS,
    {0},
};

const mpool_component_t mpool_system_component = {
    MPOOL_COMPONENT("system", "Anonymous memory from the kernel", 50),
    .flags = MPOOL_COMPONENT_TAKES_RANGE,
    .hints = hints,
    .query = query,
    .open_source = open_source,
    .traits = mpool_pages_traits};
