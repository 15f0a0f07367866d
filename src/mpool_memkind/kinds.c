#include "mpool_memkind/kinds.h"

#include "util/param.h"

#include <stdio.h>
#include <string.h>

/* The first row of a type is the choice when no policy is given. */
static const mpool_kind_t kinds[] = {
    {"default", "dram", "", false, false},
    {"default", "dram", "preferred_local", true, false},
    {"regular", "dram", "bind_all", false, false},
    {"interleave", "dram", "interleave_all", false, false},
    {"hugetlb", "dram", "", false, true},
    {"hugetlb", "dram", "preferred_local", true, true},
    {"hbw", "hbw", "bind_local", true, false},
    {"hbw_all", "hbw", "bind_all", false, false},
    {"hbw_preferred", "hbw", "preferred_local", true, false},
    {"hbw_interleave", "hbw", "interleave_all", false, false},
    {"hbw_hugetlb", "hbw", "bind_local", true, true},
    {"hbw_all_hugetlb", "hbw", "bind_all", false, true},
    {"hbw_preferred_hugetlb", "hbw", "preferred_local", true, true},
    {"dax_kmem", "dax_kmem", "bind_local", true, false},
    {"dax_kmem_all", "dax_kmem", "bind_all", false, false},
    {"dax_kmem_preferred", "dax_kmem", "preferred_local", true, false},
    {"dax_kmem_interleave", "dax_kmem", "interleave_all", false, false},
    {"highest_capacity_local", "highest_capacity", "bind_local", true, false},
    {"highest_capacity", "highest_capacity", "bind_all", false, false},
    {"highest_capacity_local_preferred", "highest_capacity", "preferred_local", true, false},
    {"highest_capacity_preferred", "highest_capacity", "", false, false},
    {"lowest_latency_local", "lowest_latency", "bind_local", true, false},
    {"lowest_latency_local_preferred", "lowest_latency", "preferred_local", true, false},
    {"highest_bandwidth_local", "highest_bandwidth", "bind_local", true, false},
    {"highest_bandwidth_local_preferred", "highest_bandwidth", "preferred_local", true, false},
};

const char *mpool_memkind_setting(const mpool_request_t *request, const char *key)
{
    const char *hint = mpool_request_hint(request, key);
    if (hint || mpool_request_hint(request, "kind"))
        return hint;
    char name[64];
    snprintf(name, sizeof name, "mpool_memkind_default_%s", key);
    const char *value = mpool_param(name).value;
    return *value ? value : NULL;
}

static bool allows(const char *wanted, const char *offered)
{
    return !wanted || strcmp(wanted, offered) == 0;
}

static mpool_pages_t pages_wanted(const mpool_request_t *request)
{
    return mpool_request_hint(request, "page_size") || !mpool_memkind_setting(request, "page_size")
               ? mpool_pages_of(request)
               : (mpool_pages_t)mpool_param("mpool_memkind_default_page_size").number;
}

static bool is_all_dram(void)
{
    mpool_set_t dram = mpool_numa_dram_nodes();
    mpool_set_t all = mpool_numa_allowed_nodes();
    return mpool_set_includes(&dram, &all);
}

mpool_status_t mpool_memkind_choose(const mpool_request_t *request, const mpool_kind_t **kind,
                                    mpool_pages_t *pages)
{
    const char *name = mpool_request_hint(request, "kind");
    const char *type = mpool_memkind_setting(request, "type");
    const char *policy = mpool_memkind_setting(request, "policy");
    const char *page_size = mpool_memkind_setting(request, "page_size");
    mpool_pages_t wanted = pages_wanted(request);
    if (wanted == MPOOL_PAGES_1G || (name && strstr(name, "gbtlb")))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "libmemkind has given up 1 GiB pages; use "
                                                 "page_size=1G with system or hwloc");
    for (const mpool_kind_t *row = kinds; row < kinds + MPOOL_COUNT_OF(kinds); row++) {
        if (!allows(name, row->name) || !allows(type, row->type) || !allows(policy, row->policy) ||
            (row->hugetlb != (wanted == MPOOL_PAGES_2M) && (page_size || !name)))
            continue;
        if (type && strcmp(row->name, "interleave") == 0 && !is_all_dram())
            return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                              "its kind interleave spreads over nodes that are not DRAM too");
        *kind = row;
        *pages = row->hugetlb ? MPOOL_PAGES_2M : wanted;
        return MPOOL_OK;
    }
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "no kind matches kind=%s, type=%s, policy=%s, page_size=%s",
                      name ? name : "any", type ? type : "any", policy ? policy : "any",
                      page_size ? page_size : "any");
}
