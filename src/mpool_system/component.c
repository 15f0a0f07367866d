/* Anonymous memory from the kernel, and pools over a caller's range. */
#include "pages/fair_share.h"
#include "pages/place.h"
#include "pages/shared.h"
#include "util/error.h"

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    const mpool_backing_t *backing = arg;
    mpool_status_t status = mpool_pages_map(segment, backing->pages);
    return status == MPOOL_OK ? mpool_pages_place(segment, *backing, &(mpool_policy_t){0}) : status;
}

static mpool_status_t place(void *arg, mpool_segment_t *range, unsigned flags)
{
    return mpool_pages_move(range, ((mpool_backing_t *)arg)->pages, &(mpool_policy_t){0}, flags);
}

static mpool_status_t query(const mpool_request_t *request)
{
    bool has_range = mpool_request_options(request)->base;
    if (has_range && mpool_request_hint(request, "page_size"))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "can't choose the page size of a caller's range");
    if (has_range &&
        (mpool_request_number(request, "shareable", false) || mpool_request_hint(request, "share")))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "can't share a caller's range");
    mpool_pages_t pages = mpool_pages_of(request);
    mpool_status_t status = mpool_pages_check(pages, NULL);
    return status == MPOOL_OK && !has_range ? mpool_pages_check_hints(request, pages) : status;
}

static mpool_status_t open_source(const mpool_request_t *request, mpool_source_t *source)
{
    mpool_backing_t *backing = mpool_metadata_alloc(sizeof *backing);
    if (!backing)
        return MPOOL_FAIL_METADATA();
    *backing = mpool_backing_of(request, mpool_pages_of(request));
    *source = mpool_pages_source(*backing);
    source->arg = backing;
    source->map = map;
    source->place = mpool_pages_are_reserved(backing->pages) ? NULL : place;
    source->close = mpool_metadata_free;
    mpool_fair_share_set(request, backing->pages, &(mpool_policy_t){0}, source);
    return MPOOL_OK;
}

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"), .choices = "dram"},
    MPOOL_PAGE_SIZE_HINT,
    MPOOL_SHAREABLE_HINT,
    MPOOL_SHARE_HINT,
    MPOOL_HEAP_HINTS,
    {0},
};

const mpool_component_t mpool_system_component = {
    MPOOL_COMPONENT("system", "Anonymous memory from the kernel", 50),
    .flags = MPOOL_COMPONENT_TAKES_RANGE,
    .hints = hints,
    .query = query,
    .open_source = open_source,
    .traits = mpool_pages_traits,
    .sharing = &mpool_shared_sharing};
