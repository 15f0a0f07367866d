/* File-backed pools. */
#include "../support/harness.h"

#include <mpool/info.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *pmem_hints(const char *folder, const char *more)
{
    static char hints[1024];
    snprintf(hints, sizeof hints, "type=pmem,dir=%s,%s", scratch_path(folder), more);
    return hints;
}

TEST(all_of_a_small_pool_can_be_used)
{
    mpool_t *pool = new_pool(pmem_hints("", "size=32M"));
    static const size_t sizes[] = {20 * MIB, KIB, 20 * MIB};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        OK(mpool_free(pool, memset(must_alloc(pool, sizes[i]), 1, sizes[i])));
    for (int i = 0; i < 32; i++)
        must_alloc(pool, MIB);
    REQUIRE(is_library_loaded(scratch_path("")));
}

static int count_mappings(void)
{
    int lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps);
    for (int c; (c = getc(maps)) != EOF;)
        lines += c == '\n';
    fclose(maps);
    return lines;
}

TEST(a_thousand_pools_leave_nothing_behind)
{
    int descriptors = 0;
    int mappings = 0;
    for (int cycle = -300; cycle < 1000; cycle++) {
        mpool_t *pool = new_pool(pmem_hints("", "size=32M"));
        *(char *)must_alloc(pool, 100) = 1;
        OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
        if (cycle == 0) { /* malloc's own heap has settled by now */
            descriptors = count_entries("/proc/self/fd");
            mappings = count_mappings();
        }
    }
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    REQUIRE(!is_library_loaded(scratch_path("")));
    EQUAL(SANITIZED ? mappings : count_mappings(), mappings);
    EQUAL(count_entries(scratch_path("")), 0);
}

TEST(a_crash_leaves_no_file)
{
    mkdir(scratch_path("Mixed Case"), 0700);
    pid_t child = fork();
    if (child == 0) {
        must_alloc(new_pool(pmem_hints("Mixed Case", "")), MIB);
        raise(SIGKILL);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EQUAL(WTERMSIG(status), SIGKILL);
    EQUAL(count_entries(scratch_path("Mixed Case")), 0);
}

static bool is_refused_without_rights(void *unused)
{
    (void)unused;
    return (getuid() != 0 || setuid(65534) == 0) &&
           mpool_explain(pmem_hints("locked", ""), NULL, NULL) == MPOOL_ERR_UNAVAILABLE &&
           strstr(mpool_last_error(), "Permission denied");
}

TEST(a_bad_directory_is_named)
{
    OK(mpool_init());
    FAILS(mpool_explain("type=pmem", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "needs the hint dir=");
    FAILS(mpool_explain(pmem_hints("absent", ""), NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "absent: No such file");
    write_file("file", "");
    FAILS(mpool_explain(pmem_hints("file", ""), NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "Not a directory");
    FAILS(mpool_explain("type=dram,dir=/tmp", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "for type=pmem");
    REQUIRE(chmod(scratch_path(""), 0755) == 0 && mkdir(scratch_path("locked"), 0555) == 0);
    require_in_child(is_refused_without_rights, NULL);
}

TEST(no_room_gives_null_and_no_signal)
{
    mpool_t *pool = new_pool(pmem_hints("", ""));
    GIVES_NULL(mpool_alloc(pool, (size_t)1 << 55, 0, 0), MPOOL_ERR_NO_MEMORY, "No space left");
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * MIB, 2 * MIB});
    GIVES_NULL(mpool_alloc(pool, 3 * MIB, 0, 0), MPOOL_ERR_NO_MEMORY, "File too large");
    for (int i = 0; i < 10; i++)
        must_alloc(pool, MIB);
}

TEST(conservative_usage_keeps_no_idle_file)
{
    for (int conservative = 0; conservative < 2; conservative++) {
        mpool_t *pool = new_pool(pmem_hints("", conservative ? "usage=conservative" : ""));
        OK(mpool_free(pool, must_alloc(pool, 8 * MIB)));
        EQUAL(stats_of(pool).reserved, conservative ? 0 : 8 * MIB);
    }
}

static unsigned char *canaries[2000];

static size_t canary_size(int index)
{
    return 64 * (1 + (size_t)index % 8);
}

static bool canaries_live(void *unused)
{
    (void)unused;
    for (int i = 0; i < COUNT_OF(canaries); i++)
        REQUIRE(!memchr(canaries[i], 0, canary_size(i)));
    return true;
}

/* Many pools make the thread's table of caches move, which the parent's pool must not point to. */
static bool use_many_pools_and_fork(void *parents_block)
{
    FAILS(mpool_free(NULL, parents_block), MPOOL_ERR_FORKED, "parent process");
    for (int i = 0; i < 40; i++)
        must_alloc(new_pool(NULL), 2 * MIB);
    for (int i = 0; i < COUNT_OF(canaries); i++)
        canaries[i] = memset(malloc(canary_size(i)), 1, canary_size(i));
    require_in_child(canaries_live, NULL);
    return true;
}

TEST(a_child_without_the_parents_pages_can_allocate_and_fork)
{
    mpool_t *pool = new_pool(pmem_hints(".", "size=64M"));
    OK(mpool_free(pool, must_alloc(pool, 64)));
    require_in_child(use_many_pools_and_fork, must_alloc(pool, 32 * MIB));
}

static bool is_mapped(void *base)
{
    return msync(base, 1, MS_ASYNC) == 0;
}

static void fork_meanwhile(void *base, size_t size, void *forks)
{
    (void)size;
    require_in_child(is_mapped, base);
    ++*(int *)forks;
}

TEST(a_child_keeps_clear_of_a_pool_that_was_ending)
{
    int forks = 0;
    mpool_t *pool = new_pool(pmem_hints(".", "size=64M"));
    must_alloc(pool, 64);
    OK(mpool_on_release(pool, fork_meanwhile, &forks));
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    EQUAL(forks, 1);
}
