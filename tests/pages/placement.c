/* Placement, as far as any machine can show it; vm/placement.c has the rest. */
#include "../support/harness.h"

#include <mpool/info.h>
#include <mpool/placement.h>

static void add_up(const mpool_location_t *location, void *totals)
{
    EQUAL(location->page_size, PAGE_BYTES);
    ((uint64_t *)totals)[location->node >= 0] += location->bytes;
}

TEST(locate_tells_touched_pages_from_untouched_ones)
{
    char *block = must_alloc(new_pool(small_page_hints()), MIB);
    block[0] = block[2 * PAGE_BYTES] = 1;
    uint64_t totals[2] = {0};
    OK(mpool_locate(block, 0, add_up, totals));
    REQUIRE(totals[0] == MIB - 2 * PAGE_BYTES && totals[1] == 2 * PAGE_BYTES);
    totals[0] = totals[1] = 0;
    OK(mpool_locate(block + PAGE_BYTES - 96, 100, add_up, totals));
    REQUIRE(totals[0] == 4 && totals[1] == 96);
    FAILS(mpool_locate(block + 1, 0, add_up, totals), MPOOL_ERR_BAD_POINTER, "no live block");
    FAILS(mpool_locate((void *)4096, 1, add_up, totals), MPOOL_ERR_BAD_POINTER,
          "nothing is mapped");
    FAILS(mpool_locate(block, SIZE_MAX, add_up, totals), MPOOL_ERR_INVALID, "real size");
}

static void add_pages(const mpool_node_t *node, void *total)
{
    *(uint64_t *)total += node->pages_2m;
}

TEST(without_huge_pages_the_message_says_how_to_reserve_them)
{
    uint64_t reserved = 0;
    OK(mpool_list_nodes(add_pages, &reserved));
    if (reserved)
        SKIP("this machine has huge pages");
    OK(mpool_init());
    FAILS(mpool_explain("mpool=system,page_size=2M", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "echo COUNT > /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages");
}

TEST(hwloc_names_what_is_missing)
{
    OK(mpool_init());
    FAILS(mpool_explain("node=1000", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          HAVE_HWLOC ? "no memory on node 1000" : "built without hwloc");
    FAILS(mpool_explain("near=no_such_nic", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          HAVE_HWLOC ? "no device 'no_such_nic'" : "built without hwloc");
    FAILS(mpool_explain("node=3-1", NULL, NULL), MPOOL_ERR_BAD_HINT, "such as 0,2-3");
}

TEST(another_machines_topology_is_not_bound_to)
{
    if (!HAVE_HWLOC)
        SKIP("built without hwloc");
    setenv("HWLOC_SYNTHETIC", "numa:4 pu:2", 1);
    OK(mpool_init());
    FAILS(mpool_explain("node=0", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "another machine");
}

TEST(memkinds_defaults_come_from_parameters)
{
    if (!HAVE_MEMKIND)
        SKIP("built without libmemkind");
    set_env_param("mpool", "memkind");
    set_env_param("mpool_memkind_default_type", "HBW");
    set_env_param("mpool_memkind_default_policy", "interleave_local");
    OK(mpool_init());
    FAILS(mpool_explain("", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "type=hbw, policy=interleave_local");
    OK(mpool_explain("type=dram,policy=bind_all", NULL, NULL));
    OK(mpool_explain("kind=regular", NULL, NULL));
    FAILS(mpool_explain("kind=regular,type=hbw", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "no kind");
    FAILS(mpool_explain("kind=gbtlb", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "page_size=1G");
}
