/* libmemkind's kinds of memory, and file-backed PMEM. */
#include "mpool_memkind/pmem.h"
#include "mpool_memkind/source.h"
#include "util/os.h"

#include <string.h>

#define USAGE_CHOICES "default|conservative"
#define USAGE_HELP "PMEM: conservative gives each segment back as soon as it is free"

static bool has_file_hints(const mpool_request_t *request)
{
    return mpool_request_hint(request, "dir") || mpool_request_hint(request, "usage");
}

static bool wants_pmem(const mpool_request_t *request)
{
    const char *type = mpool_memkind_setting(request, "type");
    return (type && strcmp(type, "pmem") == 0) ||
           (has_file_hints(request) && !mpool_request_hint(request, "type"));
}

static mpool_status_t query_pmem(const mpool_request_t *request)
{
    if (mpool_request_hint(request, "kind") || mpool_request_hint(request, "policy") ||
        mpool_request_hint(request, "page_size"))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "type=pmem takes no kind, policy or page_size");
    const char *directory = mpool_memkind_setting(request, "dir");
    if (!directory)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "type=pmem needs the hint dir=, or the parameter "
                                                 "mpool_memkind_default_dir");
    return mpool_pmem_check(directory);
}

static mpool_status_t query_kind(const mpool_request_t *request, mpool_pages_t *pages)
{
    if (has_file_hints(request))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "dir and usage are for type=pmem");
    const mpool_kind_t *kind = NULL;
    mpool_status_t status = mpool_memkind_choose(request, &kind, pages);
    return status == MPOOL_OK ? mpool_memkind_check(kind, *pages) : status;
}

static mpool_status_t query(const mpool_request_t *request)
{
    mpool_pages_t pages = MPOOL_PAGES_ANY;
    mpool_status_t status = wants_pmem(request) ? query_pmem(request) : query_kind(request, &pages);
    return status == MPOOL_OK ? mpool_pages_check_hints(request, pages) : status;
}

static mpool_status_t make_source(const mpool_request_t *request, mpool_source_t *source)
{
    if (wants_pmem(request)) {
        const char *usage = mpool_memkind_setting(request, "usage");
        mpool_status_t status =
            mpool_pmem_source(mpool_memkind_setting(request, "dir"),
                              mpool_request_number(request, "shareable", false), source);
        if (usage && strcmp(usage, "conservative") == 0)
            source->flags |= MPOOL_SOURCE_FRUGAL;
        return status;
    }
    const mpool_kind_t *kind = NULL;
    mpool_pages_t pages = MPOOL_PAGES_ANY;
    mpool_status_t status = mpool_memkind_choose(request, &kind, &pages);
    return status == MPOOL_OK ? mpool_memkind_source(request, kind, pages, source) : status;
}

static mpool_status_t open_source(const mpool_request_t *request, mpool_source_t *source)
{
    mpool_status_t status = make_source(request, source);
    source->default_align = mpool_os_page_size();
    return status;
}

static const mpool_option_t params[] = {
    {MPOOL_OPTION("default_type", MPOOL_TYPE_CHOICE, "For hints without type or kind"),
     .default_value = "dram", .choices = MPOOL_HOST_TYPES},
    {MPOOL_OPTION("default_policy", MPOOL_TYPE_CHOICE,
                  "For hints without policy or kind; empty is the type's usual one"),
     .choices = MPOOL_POLICY_CHOICES},
    {MPOOL_OPTION("default_page_size", MPOOL_TYPE_CHOICE,
                  "For hints without page_size or kind; empty leaves it to the kernel"),
     .choices = MPOOL_PAGE_SIZE_CHOICES},
    {MPOOL_OPTION("default_dir", MPOOL_TYPE_TEXT, MPOOL_DIR_HELP)},
    {MPOOL_OPTION("default_usage", MPOOL_TYPE_CHOICE, USAGE_HELP), .default_value = "default",
     .choices = USAGE_CHOICES},
    {0},
};

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"), .choices = MPOOL_HOST_TYPES},
    {MPOOL_OPTION("policy", MPOOL_TYPE_CHOICE, MPOOL_POLICY_HELP), .choices = MPOOL_POLICY_CHOICES},
    MPOOL_PAGE_SIZE_HINT,
    {MPOOL_OPTION("kind", MPOOL_TYPE_CHOICE, "One of libmemkind's static kinds"),
     .choices = MPOOL_MEMKIND_KINDS},
    {MPOOL_OPTION("dir", MPOOL_TYPE_TEXT, MPOOL_DIR_HELP), .tier = "pmem"},
    {MPOOL_OPTION("usage", MPOOL_TYPE_CHOICE, USAGE_HELP), .choices = USAGE_CHOICES,
     .tier = "pmem"},
    MPOOL_SHAREABLE_HINT,
    MPOOL_SHARE_HINT,
    MPOOL_HEAP_HINTS,
    {0},
};

const mpool_component_t mpool_memkind_component = {
    MPOOL_COMPONENT("memkind", "libmemkind's kinds, and file-backed PMEM", 40),
    .params = params,
    .hints = hints,
    .query = query,
    .open_source = open_source,
    .traits = mpool_pages_traits};
