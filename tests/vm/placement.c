/* Runs on the test machine, whose nodes run.sh lists. It asks the kernel itself where pages are. */
#include "../support/harness.h"

#include <fcntl.h>
#include <mpool/info.h>
#include <mpool/placement.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void move_to_cpu(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    EQUAL(sched_setaffinity(0, sizeof set, &set), 0);
}

/* Touches every page, and returns their nodes as a string of digits, such as "23". */
static const char *nodes_of(char *block, size_t size)
{
    unsigned seen = 0;
    for (size_t offset = 0; offset < size;) {
        void *pages[512];
        int nodes[512];
        size_t count = 0;
        for (; count < 512 && offset < size; offset += 4096) {
            block[offset] = 1;
            pages[count++] = block + offset;
        }
        EQUAL(syscall(SYS_move_pages, 0, count, pages, NULL, nodes, 0), 0);
        for (size_t i = 0; i < count; i++)
            seen |= 1U << (nodes[i] < 0 ? 9 : nodes[i]);
    }
    static _Thread_local char digits[11];
    char *at = digits;
    for (int node = 0; node < 10; node++) {
        if (seen >> node & 1)
            *at++ = (char)('0' + node);
    }
    *at = '\0';
    return digits;
}

static void note_location(const mpool_location_t *location, void *summary)
{
    mpool_location_t *total = summary;
    total->node = total->node * 10 + location->node;
    total->bytes += location->bytes;
    total->page_size = location->page_size;
}

typedef struct {
    const char *hints;
    const char *nodes[2]; /* from each CPU; after a "?", any of them will do */
    size_t page_size;     /* 0 for any */
} placement_t;

#define BOTH(hints, ...)                                                                           \
    {"mpool=memkind," hints, __VA_ARGS__},                                                         \
    {                                                                                              \
        "mpool=hwloc," hints, __VA_ARGS__                                                          \
    }
static const placement_t placements[] = {
    BOTH("type=dram", {"0", "?01"}, 0),
    BOTH("type=dram,policy=bind_all", {"0", "?01"}, 0),
    BOTH("type=dram,policy=preferred_local", {"0", "1"}, 0),
    BOTH("page_size=2M", {"0", "?01"}, 2 * MIB),
    BOTH("policy=preferred_local,page_size=2M", {"0", "1"}, 2 * MIB),
    BOTH("type=hbw", {"2", "3"}, 0),
    BOTH("type=hbw,page_size=4K", {"2", "3"}, 4096),
    BOTH("type=hbw,page_size=thp", {"2", "3"}, 2 * MIB),
    BOTH("type=hbw,policy=bind_local", {"2", "3"}, 0),
    BOTH("type=hbw,policy=bind_all", {"2", "?23"}, 0),
    BOTH("type=memkind_hbw,policy=mempolicy_perferred_local", {"2", "3"}, 0),
    BOTH("type=hbw,policy=interleave_all", {"23", "23"}, 0),
    BOTH("type=memkind_hbw,kind_bits=memkind_mask_page_size_2MB", {"2", "3"}, 2 * MIB),
    BOTH("type=hbw,policy=bind_all,page_size=2M", {"2", "?23"}, 2 * MIB),
    BOTH("type=hbw,policy=preferred_local,page_size=2M", {"2", "3"}, 2 * MIB),
    BOTH("type=dax_kmem", {"4", "4"}, 0),
    BOTH("type=dax_kmem,policy=bind_all", {"4", "4"}, 0),
    BOTH("type=dax_kmem,policy=preferred_local", {"4", "4"}, 0),
    BOTH("type=dax_kmem,policy=interleave_all", {"4", "4"}, 0),
    BOTH("type=highest_bandwidth", {"2", "3"}, 0),
    BOTH("type=highest_bandwidth,policy=preferred_local", {"2", "3"}, 0),
    BOTH("type=lowest_latency", {"0", "1"}, 0),
    BOTH("type=lowest_latency,policy=preferred_local", {"0", "1"}, 0),
    BOTH("type=highest_capacity", {"0", "1"}, 0),
    BOTH("type=highest_capacity,policy=bind_all", {"0", "0"}, 0),
    BOTH("type=highest_capacity,policy=preferred_local", {"0", "1"}, 0),
    {"kind=interleave", {"01234", "01234"}, 4096},
    {"kind=MEMKIND_HIGHEST_CAPACITY_PREFERRED", {"0", "0"}, 0},
    {"kind=hbw_hugetlb", {"2", "3"}, 2 * MIB},
    {"type=dram,policy=bind_local", {"0", "1"}, 0},
    {"policy=interleave_all", {"01", "01"}, 0},
    {"policy=interleave_local", {"0", "1"}, 0},
    {"type=hbw,policy=interleave_local", {"2", "3"}, 0},
    {"type=hbw,policy=interleave_all,page_size=2M", {"23", "23"}, 2 * MIB},
    {"type=dax_kmem,policy=interleave_local", {"4", "4"}, 0},
    {"type=highest_bandwidth,policy=interleave_all", {"23", "23"}, 0},
    {"node=3", {"3", "3"}, 0},
    {"node=1,2,policy=interleave_all", {"12", "12"}, 0},
    {"node=2-3,policy=bind_local", {"2", "3"}, 0},
    {"near=eth0", {"1", "1"}, 0},
    {"near=0000:41:01.0,type=hbw", {"3", "3"}, 0},
    {"mpool=system,page_size=2M", {"0", "?01"}, 2 * MIB},
    {"mpool=system,page_size=1G", {"0", "0"}, GIB},
    {"node=0,page_size=1G", {"0", "0"}, GIB},
    BOTH("type=hbw,shareable=yes", {"2", "3"}, 0),
    BOTH("type=hbw,page_size=2M,shareable=yes", {"2", "3"}, 2 * MIB),
    {"policy=interleave_all,shareable=yes", {"01", "01"}, 0},
};

static const char *placement_label(int index)
{
    return placements[index].hints;
}

/* One pool serves both sockets, and each frees what the other allocated. */
TEST_EACH(lands_on_the_right_nodes, COUNT_OF(placements), placement_label)
{
    static const size_t sizes[] = {4 * MIB, 64};
    const placement_t *expected = &placements[_i];
    mpool_t *pool = new_pool(expected->hints);
    char *blocks[2] = {0};
    for (int turn = 0; turn < 3; turn++) {
        move_to_cpu(turn % 2);
        const char *wanted = expected->nodes[turn > 0 && *expected->nodes[1] == '?' ? 1 : turn % 2];
        for (int i = 0; i < 2; i++) {
            OK(mpool_free(pool, blocks[i]));
            blocks[i] = must_alloc(pool, sizes[i]);
        }
        const char *found = nodes_of(blocks[0], sizes[0]);
        REQUIRE_THAT(*wanted == '?' ? strstr(wanted, found) != NULL : strcmp(found, wanted) == 0,
                     "from CPU %d it is on %s", turn % 2, found);
        CONTAINS(wanted, nodes_of(blocks[1], sizes[1]));
    }
    mpool_location_t total = {0};
    OK(mpool_locate(blocks[0], 0, note_location, &total));
    EQUAL(total.node, strtol(nodes_of(blocks[0], sizes[0]), NULL, 10));
    EQUAL(total.bytes, sizes[0]);
    if (expected->page_size)
        EQUAL(total.page_size, expected->page_size);
    EQUAL(stats_of(pool).fallback, 0);
}

static void add_located_bytes(const mpool_location_t *location, void *bytes)
{
    *(uint64_t *)bytes += location->node >= 0 ? location->bytes : 0;
}

TEST(pages_that_numa_balancing_hides_are_located)
{
    OK(mpool_init());
    char *block = mpool_alloc(NULL, 16 * MIB, 2 * MIB, 0);
    memset(block, 1, 8 * MIB);
    (void)*(volatile char *)(block + 12 * MIB);
    int node = 0;
    for (time_t end = time(NULL) + 20; node >= 0 && time(NULL) < end;)
        syscall(SYS_move_pages, 0, 1, &block, NULL, &node, 0);
    if (node >= 0)
        SKIP("this kernel's NUMA balancing hides no page from move_pages");
    uint64_t located = 0;
    OK(mpool_locate(block, 0, add_located_bytes, &located));
    EQUAL(located, 8 * MIB);
}

/* Allocates and touches blocks of 1 MiB, which must be on these nodes, until NULL. */
static size_t fill(mpool_t *pool, const char *nodes)
{
    size_t count = 0;
    for (char *block; (block = mpool_alloc(pool, MIB, 0, 0)); count++) {
        const char *found = nodes_of(block, MIB);
        REQUIRE_THAT(!nodes || strspn(found, nodes) == strlen(found), "a block is on %s", found);
    }
    EQUAL(mpool_last_status(), MPOOL_ERR_NO_MEMORY);
    return count;
}

static const struct {
    const char *hints, *nodes;
    size_t at_least;
    const char *message;
} shortages[] = {
    BOTH("type=hbw", "2", 190, "node 2 can't give"),
    BOTH("type=hbw,policy=bind_all", "23", 380, "nodes 2-3 can't give"),
    BOTH("type=hbw,policy=interleave_all", "23", 340, "fallback=yes"),
    BOTH("type=dax_kmem", "4", 200, "node 4 can't give"),
    BOTH("type=hbw,page_size=2M", "2", 32, "node2/hugepages/hugepages-2048kB/nr_hugepages"),
    BOTH("page_size=2M", "0123", 128, "nr_hugepages"),
    {"mpool=system,page_size=2M", "0123", 128, "64 huge pages of 2 MiB are reserved"},
    {"type=hbw,shareable=yes", "2", 190, "node 2 can't give"},
    {"node=1", "1", 330, "node 1 can't give"},
    {"type=pmem,dir=/mnt/pmem", NULL, 100, "No space left"},
    {"type=pmem,dir=/mnt/pmem,size=32M", NULL, 32, "raise the hint size="},
    {"type=pmem,dir=/mnt/small", NULL, 8, "No space left"},
};

static const char *shortage_label(int index)
{
    return shortages[index].hints;
}

TEST_EACH(full_means_null, COUNT_OF(shortages), shortage_label)
{
    move_to_cpu(0);
    mpool_t *pool = new_pool(shortages[_i].hints);
    size_t count = fill(pool, shortages[_i].nodes);
    REQUIRE_THAT(count >= shortages[_i].at_least, "only %zu MiB", count);
    CONTAINS(mpool_last_error(), shortages[_i].message);
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    must_alloc(new_pool(shortages[_i].hints), 6 * MIB);
}

static const char *const contested[] = {"node=2", "type=dax_kmem", "node=2,page_size=2M"};

static const char *contested_label(int index)
{
    return contested[index];
}

TEST_EACH(two_ranks_fill_one_node_at_once, COUNT_OF(contested), contested_label)
{
    _Atomic size_t *shared =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    move_to_cpu(child == 0);
    mpool_t *pool = new_pool(contested[_i]);
    for (shared[0]++; shared[0] < 2;)
        sched_yield();
    shared[1] += fill(pool, _i == 1 ? "4" : "2");
    for (shared[0]++; shared[0] < 4;)
        usleep(1000);
    if (child == 0)
        _exit(0);
    int status = -1;
    waitpid(child, &status, 0);
    EQUAL(status, 0);
    REQUIRE(shared[1] >= (_i == 2 ? 30 : 170) && shared[1] <= 256);
}

static const char *const spilling[] = {"mpool=memkind,type=hbw,policy=preferred_local",
                                       "mpool=hwloc,type=hbw,policy=preferred_local",
                                       "type=hbw,fallback=yes"};

static const char *spilling_label(int index)
{
    return spilling[index];
}

TEST_EACH(going_on_in_dram_is_counted, COUNT_OF(spilling), spilling_label)
{
    move_to_cpu(0);
    set_env_param("mpool_base_verbose", "-1");
    mpool_t *pool = new_pool(spilling[_i]);
    size_t elsewhere = 0;
    for (int i = 0; i < 300; i++)
        elsewhere += strcmp(nodes_of(must_alloc(pool, MIB), MIB), "2") != 0;
    mpool_stats_t stats = stats_of(pool);
    REQUIRE_THAT(elsewhere >= 60 && elsewhere <= 120 && stats.fallback >= (elsewhere - 8) * MIB &&
                     stats.fallback <= elsewhere * MIB + stats.reserved - stats.in_use,
                 "%zu blocks are elsewhere, and %lu bytes are counted", elsewhere, stats.fallback);
}

static bool is_refused(void *pool)
{
    return !mpool_alloc(pool, 1, 0, 0) && mpool_last_status() == MPOOL_ERR_FORKED;
}

TEST(only_scarce_memory_is_populated_and_kept_from_a_child)
{
    static const char *const lazy[] = {"", "kind=regular", "mpool=hwloc", "policy=interleave_all"};
    for (int i = 0; i < COUNT_OF(lazy); i++)
        EQUAL(resident_pages(must_alloc(new_pool(lazy[i]), 4 * MIB), 4 * MIB), 0);
    mpool_t *scarce = new_pool("type=hbw");
    EQUAL(resident_pages(must_alloc(scarce, 4 * MIB), 4 * MIB), 1024);
    require_in_child(is_refused, scarce);
}

TEST(hbw_works_without_memkind)
{
    set_env_param("mpool", "^memkind");
    move_to_cpu(1);
    ck_assert_str_eq(nodes_of(must_alloc(new_pool("type=hbw"), MIB), MIB), "3");
    REQUIRE(!is_library_loaded("libmemkind"));
}

TEST(the_jobs_cpuset_is_respected)
{
    mkdir("/sys/fs/cgroup/job", 0755);
    write_text("/sys/fs/cgroup/job/cpuset.mems", "0-1,3");
    write_text("/sys/fs/cgroup/job/cgroup.procs", "0");
    move_to_cpu(0);
    ck_assert_str_eq(nodes_of(must_alloc(new_pool("type=hbw"), MIB), MIB), "3");
    FAILS(mpool_explain("node=2", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "cpuset forbids node 2");
    FAILS(mpool_explain("type=dax_kmem", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "node 4, which the job");
}

TEST(refusals_name_their_cause)
{
    OK(mpool_init());
    FAILS(mpool_explain("node=1,page_size=1G", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "node1/hugepages/hugepages-1048576kB/nr_hugepages");
    FAILS(mpool_explain("node=0,type=hbw", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "not of type=hbw");
    FAILS(mpool_explain("type=pmem,dir=/usr", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "Read-only");
}

static void check_node(const mpool_node_t *node, void *count)
{
    static const char *const types[] = {"dram", "dram", "hbw", "hbw", "dax_kmem"};
    static const uint64_t figures[][2] = {{100, 80}, {100, 80}, {400, 110}, {400, 110}, {20, 300}};
    EQUAL(node->node, (*(int *)count)++);
    ck_assert_str_eq(node->type, types[node->node]);
    EQUAL(node->bandwidth, figures[node->node][0] * GIB);
    EQUAL(node->latency_ns, figures[node->node][1]);
    EQUAL(node->free_pages_2m, node->node < 4 ? 16 : 0);
    EQUAL(node->pages_1g, node->node == 0);
    REQUIRE(node->free > 0 && node->free <= node->total);
    mpool_t *pool = new_pool(node->hints);
    EQUAL(nodes_of(must_alloc(pool, MIB), MIB)[0] - '0', node->node);
}

TEST(each_listed_node_is_selected_by_its_hints)
{
    int count = 0;
    OK(mpool_list_nodes(check_node, &count));
    EQUAL(count, 5);
}

static char *patterned_range(size_t size, int sharing)
{
    char *range = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    for (size_t offset = 1; offset < size / 2; offset += 4096)
        range[offset] = (char)(offset >> 12);
    return range;
}

static void require_pattern(const char *range, size_t size)
{
    for (size_t offset = 1; offset < size; offset += 4096)
        EQUAL(range[offset], offset < size / 2 ? (char)(offset >> 12) : 0);
}

static const placement_t moves[] = {BOTH("type=hbw", {"2", "3"}, 0),
                                    BOTH("type=hbw,policy=preferred_local", {"2", "3"}, 0),
                                    {"type=hbw,page_size=thp", {"2", "3"}, 2 * MIB},
                                    {"near=eth0", {"1", "1"}, 0}};

static const char *move_label(int index)
{
    return moves[index].hints;
}

/* One CPU places a private range, and the other a shared one. Half of each has pages already. */
TEST_EACH(placed_pages_move_with_their_contents, COUNT_OF(moves), move_label)
{
    mpool_t *pool = new_pool(moves[_i].hints);
    for (int cpu = 0; cpu < 2; cpu++) {
        move_to_cpu(0);
        char *range = patterned_range(20 * MIB, cpu ? MAP_SHARED : MAP_PRIVATE);
        move_to_cpu(cpu);
        OK(mpool_place(pool, range, 20 * MIB));
        ck_assert_str_eq(nodes_of(range, 20 * MIB), moves[_i].nodes[cpu]);
        require_pattern(range, 20 * MIB);
        mpool_location_t total = {0};
        OK(mpool_locate(range + 10 * MIB, 1, note_location, &total));
        REQUIRE(cpu || !moves[_i].page_size || total.page_size == moves[_i].page_size);
    }
}

TEST(a_range_that_cannot_be_placed_stays_as_it_was)
{
    move_to_cpu(0);
    mpool_t *pool = new_pool("type=hbw");
    char *range = patterned_range(300 * MIB, MAP_PRIVATE);
    FAILS(mpool_place(pool, range, 300 * MIB), MPOOL_ERR_NO_MEMORY, "node 2 can't give");
    FAILS(mpool_place(new_pool("page_size=2M"), range, MIB), MPOOL_ERR_NOT_SUPPORTED, "huge pages");
    int pipe_ends[2];
    REQUIRE(pipe(pipe_ends) == 0 &&
            vmsplice(pipe_ends[1], &(struct iovec){range + 30 * MIB, 1}, 1, 0) == 1);
    FAILS(mpool_place(pool, range, 40 * MIB), MPOOL_ERR_BUSY, "pinned");
    ck_assert_str_eq(nodes_of(range, 40 * MIB), "0");
    require_pattern(range, 300 * MIB);
    EQUAL(stats_of(pool).reserved, 0);
}

static const char *const shadows[] = {"mpool=shadow,type=hbw,size=40M",
                                      "mpool=shadow,type=hbw,size=8M",
                                      "mpool=shadow,near=eth0,type=hbw,page_size=2M,size=8M"};

static const char *shadow_label(int index)
{
    return shadows[index];
}

TEST_EACH(a_registered_segment_is_placed, HAVE_UCX *COUNT_OF(shadows), shadow_label)
{
    move_to_cpu(1);
    mpool_t *pool = new_pool(shadows[_i]);
    ck_assert_str_eq(nodes_of(must_alloc(pool, 8 * MIB), 8 * MIB), "3");
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    FAILS(mpool_create("mpool=shadow,type=hbw,size=300M", NULL, &pool), MPOOL_ERR_NO_MEMORY,
          "node 3");
    FAILS(mpool_create("mpool=shadow,size=1T", NULL, &pool), MPOOL_ERR_NO_MEMORY, "this host's");
    EQUAL(count_entries("/dev/shm"), 0);
}
