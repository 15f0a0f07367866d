/* A pool's life, its callbacks, and pools over a caller's range. */
#include "../support/harness.h"
#include "../support/sealed.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

TEST(init_is_counted)
{
    mpool_t *pool = NULL;
    GIVES_NULL(mpool_alloc(NULL, 1, 0, 0), MPOOL_ERR_STATE, "call mpool_init first");
    FAILS(mpool_create(NULL, NULL, &pool), MPOOL_ERR_STATE, "call mpool_init first");
    OK(mpool_init());
    pool = new_pool(NULL);
    OK(mpool_finalize());
    void *block = must_alloc(NULL, 64);
    OK(mpool_free(NULL, block));
    OK(mpool_finalize());
    REQUIRE(!mpool_find(block));
    OK(mpool_destroy(pool, 0));
    FAILS(mpool_destroy(pool, 0), MPOOL_ERR_INVALID, "destroyed");
    FAILS(mpool_finalize(), MPOOL_ERR_STATE, "not initialised");
}

TEST(structs_of_other_releases_work)
{
    mpool_t *pool = new_pool(NULL);
    must_alloc(pool, 64);
    mpool_stats_t older = {.struct_size = offsetof(mpool_stats_t, peak), .peak = 77};
    OK(mpool_get_stats(pool, &older));
    REQUIRE(older.in_use == 64 && older.peak == 77);
    older.struct_size = 0;
    FAILS(mpool_get_stats(pool, &older), MPOOL_ERR_INVALID, "sizeof(mpool_stats_t)");
    struct {
        mpool_options_t known;
        size_t later;
    } newer = {{.struct_size = sizeof newer}, 0};
    OK(mpool_create(NULL, &newer.known, &pool));
    newer.later = 1;
    FAILS(mpool_create(NULL, &newer.known, &pool), MPOOL_ERR_NOT_SUPPORTED, "later release");
}

static mpool_status_t over(void *base, size_t size, mpool_t **pool)
{
    return mpool_create(
        NULL, &(mpool_options_t){.struct_size = sizeof(mpool_options_t), base, size}, pool);
}

TEST(a_range_is_exact_to_the_byte_whatever_the_launcher_chose)
{
    static _Alignas(16) char memory[2000];
    set_env_param("mpool", "memkind");
    set_env_param("mpool_base_default_hints", "type=hbw");
    OK(mpool_init());
    mpool_t *first = NULL;
    mpool_t *second = NULL;
    OK(over(memory + 3, 1000, &first));
    FAILS(over(memory, 4, &second), MPOOL_ERR_INVALID, "no aligned unit");
    FAILS(over(memory, 100, &second), MPOOL_ERR_INVALID, "overlap");
    FAILS(over(NULL, 100, &second), MPOOL_ERR_INVALID, "both base and size");
    OK(over(memory + 1003, 100, &second));
    REQUIRE(!mpool_find(memory + 2) && mpool_find(memory + 3) == first);
    REQUIRE(mpool_find(memory + 1002) == first && mpool_find(memory + 1003) == second);
    REQUIRE(must_alloc(first, 976) == memory + 16);
    OK(mpool_destroy(first, MPOOL_DESTROY_FORCE));
    REQUIRE(!mpool_find(memory + 1002) && mpool_find(memory + 1003) == second);
}

TEST(pools_nest_and_the_innermost_wins)
{
    static const size_t sizes[] = {1024, 3 * MIB};
    mpool_t *outer = new_pool(NULL);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        size_t half = sizes[i] / 2;
        char *block = must_alloc(outer, sizes[i]);
        mpool_t *low = NULL, *high = NULL, *innermost = NULL;
        FAILS(over(block + half, 64 * MIB, &low), MPOOL_ERR_INVALID, "one live block");
        OK(over(block, half, &low));
        OK(over(block + half + 1, half - 1, &high));
        char *inner = must_alloc(low, 256);
        REQUIRE(inner == block && mpool_find(block) == low && mpool_find(block + half) == outer);
        EQUAL(mpool_usable_size(block), 256);
        OK(over(inner + 32, 64, &innermost));
        FAILS(mpool_free(NULL, inner), MPOOL_ERR_BUSY, "holds another pool");
        OK(mpool_destroy(innermost, 0));
        OK(mpool_free(NULL, inner));
        FAILS(mpool_free(NULL, block), MPOOL_ERR_BUSY, "holds another pool");
        FAILS(mpool_free(low, inner), MPOOL_ERR_BAD_POINTER, "freed already");
        FAILS(mpool_destroy(outer, MPOOL_DESTROY_FORCE), MPOOL_ERR_BUSY, "destroy them first");
        OK(mpool_destroy(low, 0));
        FAILS(mpool_free(outer, block), MPOOL_ERR_BUSY, "holds another pool");
        GIVES_NULL(mpool_realloc(outer, block, 1), MPOOL_ERR_BUSY, "holds another pool");
        OK(mpool_destroy(high, 0));
        OK(mpool_free(NULL, block));
        FAILS(over(block, half, &low), MPOOL_ERR_INVALID, "one live block");
    }
}

TEST(a_range_is_the_callers_again_after_its_last_late_free)
{
    static char memory[4096];
    mpool_t *pool = NULL;
    OK(mpool_init());
    OK(over(memory, sizeof memory, &pool));
    void *blocks[] = {must_alloc(pool, 64), must_alloc(pool, 64)};
    OK(mpool_finalize());
    OK(mpool_init());
    OK(mpool_free(NULL, blocks[0]));
    REQUIRE(mpool_find(memory) == pool);
    OK(mpool_free(NULL, blocks[1]));
    REQUIRE(!mpool_find(memory));
    mpool_t *next = NULL;
    OK(over(memory, sizeof memory, &next));
    OK(mpool_destroy(pool, 0));
    REQUIRE(mpool_find(memory) == next && mpool_last_status() == MPOOL_OK);
}

TEST(an_inner_pool_inherits_copy_and_zero_and_their_failures)
{
    OK(mpool_component_register(&sealed_component));
    mpool_t *outer = new_pool("mpool=sealed");
    mpool_t *inner = NULL;
    OK(over(must_alloc(outer, MIB), MIB, &inner));
    REQUIRE(!(mpool_capabilities(inner) & MPOOL_CAN_CPU_ACCESS));
    for (int i = 0; i < 2; i++) {
        mpool_t *pool = i ? inner : outer;
        void *block = mpool_alloc(pool, 64, 0, MPOOL_ALLOC_ZERO);
        must_alloc(pool, 64);
        *(char *)sealed_view(block) = 7;
        uint64_t live = stats_of(pool).live_blocks;
        sealed_engine_is_broken = true;
        GIVES_NULL(mpool_realloc(pool, block, 5000), MPOOL_ERR_SYSTEM, "engine is broken");
        GIVES_NULL(mpool_alloc(pool, 64, 0, MPOOL_ALLOC_ZERO), MPOOL_ERR_SYSTEM,
                   "engine is broken");
        EQUAL(stats_of(pool).live_blocks, live);
        sealed_engine_is_broken = false;
        EQUAL(*(char *)sealed_view(mpool_realloc(pool, block, 5000)), 7);
    }
}

static bool is_refused(void *pool)
{
    return !mpool_alloc(pool, 16, 0, 0) && mpool_last_status() == MPOOL_ERR_FORKED;
}

TEST(a_child_may_not_carve_a_shared_range)
{
    mpool_t *pool = NULL;
    OK(mpool_init());
    OK(over(mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), MIB,
            &pool));
    require_in_child(is_refused, pool);
}

static mpool_t *watched;
static atomic_int entered, left;

static void slow_callback(void *base, size_t size, void *arg)
{
    (void)base, (void)size, (void)arg;
    entered++;
    usleep(100000);
    left++;
}

static void *release_or_remove(void *remove)
{
    if (!remove)
        return (void *)(intptr_t)mpool_release_memory(watched, &watched, 1);
    while (!entered)
        sched_yield();
    OK(mpool_off_release(watched, slow_callback, NULL));
    EQUAL(left, 1);
    return NULL;
}

static void *release_or_finalize_or_remove(void *index)
{
    while (index && !entered)
        sched_yield();
    if ((uintptr_t)index == 2)
        return (void *)(intptr_t)mpool_finalize();
    if (index)
        usleep(30000);
    return release_or_remove(index);
}

TEST(off_release_waits_while_finalize_drops_the_same_callback)
{
    watched = new_pool(NULL);
    OK(mpool_on_release(watched, slow_callback, NULL));
    run_threads(3, release_or_finalize_or_remove);
}

TEST(off_release_waits_for_running_calls)
{
    watched = new_pool(NULL);
    OK(mpool_on_release(watched, slow_callback, NULL));
    run_threads(2, release_or_remove);
    OK(mpool_release_memory(watched, &watched, 1));
    EQUAL(entered, 1);
    FAILS(mpool_off_release(watched, slow_callback, NULL), MPOOL_ERR_NOT_FOUND, "no such callback");
}

static void allocate_and_leave(void *base, size_t size, void *arg)
{
    (void)base, (void)size;
    entered++;
    OK(mpool_off_release(watched, allocate_and_leave, arg));
    REQUIRE(!mpool_alloc(watched, 2 * MIB, 0, 0));
}

TEST(a_callback_may_call_back_in)
{
    watched = new_pool("size=2M");
    OK(mpool_on_release(watched, allocate_and_leave, &entered));
    OK(mpool_on_release(watched, allocate_and_leave, &left));
    OK(mpool_free(watched, must_alloc(watched, MIB)));
    OK(mpool_trim(watched));
    EQUAL(entered, 2);
}

static void destroy_once(void *base, size_t size, void *pool)
{
    (void)base, (void)size;
    OK(mpool_destroy(pool, 0));
    OK(mpool_off_release(watched, destroy_once, pool));
}

static mpool_t *pool_with_a_segment(const char *hints)
{
    mpool_t *pool = NULL;
    OK(mpool_create(hints, NULL, &pool));
    OK(mpool_free(pool, must_alloc(pool, 64)));
    return pool;
}

TEST(a_callback_may_destroy_another_pool_during_finalize)
{
    OK(mpool_init());
    mpool_t *oldest = pool_with_a_segment(NULL);
    mpool_t *victim = pool_with_a_segment(NULL);
    watched = pool_with_a_segment(NULL);
    OK(mpool_on_release(watched, destroy_once, victim));
    OK(mpool_finalize());
    FAILS(mpool_trim(victim), MPOOL_ERR_INVALID, "destroyed");
    FAILS(mpool_trim(oldest), MPOOL_ERR_STATE, "mpool_finalize closed");
}

static void look_up_slowly(void *base, size_t size, void *arg)
{
    mpool_t *pool = NULL;
    slow_callback(base, size, arg);
    mpool_lookup(NULL, &pool);
    left++;
}

static void *exit_with_a_cache(void *pool)
{
    OK(mpool_free(pool, must_alloc(pool, 64)));
    OK(mpool_on_release(pool, look_up_slowly, NULL));
    return NULL;
}

static const char *ending_label(int index)
{
    return index ? "finalize" : "destroy from a callback";
}

TEST_EACH(a_pool_ends_safely_while_an_exiting_thread_gives_back, 2, ending_label)
{
    pthread_t thread;
    mallopt(M_PERTURB, 0xa5); /* so that a use after free shows without ASan too */
    mpool_t *pool = new_pool("idle_keep=0");
    watched = pool_with_a_segment(NULL);
    if (!_i)
        OK(mpool_on_release(watched, destroy_once, pool));
    EQUAL(pthread_create(&thread, NULL, exit_with_a_cache, pool), 0);
    while (!entered)
        sched_yield();
    OK(_i ? mpool_finalize() : mpool_trim(watched));
    EQUAL(left, 2);
    pthread_join(thread, NULL);
}

static atomic_bool stop;

static bool allocate_everywhere(void *unused)
{
    mpool_t *pool = unused;
    return mpool_alloc(watched, 5 * MIB, 0, 0) && mpool_trim(watched) == MPOOL_OK &&
           mpool_create(NULL, NULL, &pool) == MPOOL_OK && mpool_alloc(pool, 64, 0, 0);
}

static void *churn_or_fork(void *index)
{
    uint64_t seed = (uintptr_t)index;
    for (int i = 0; !index && i < 30; i++)
        require_in_child(allocate_everywhere, NULL);
    if (!index)
        stop = true;
    while (!stop) {
        mpool_t *pool = new_pool(NULL);
        void *block = must_alloc(pool, random_size(&seed, 22));
        for (int i = 0; i < 200; i++)
            OK(mpool_free(NULL, must_alloc(watched, random_size(&seed, 24))));
        REQUIRE(mpool_find(block) == pool);
        OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    }
    return NULL;
}

TEST(forking_amid_busy_threads_leaves_no_lock_held)
{
    if (SANITIZED)
        SKIP("the sanitizers' own allocators can deadlock in such a child");
    watched = new_pool(NULL);
    run_threads(4, churn_or_fork);
}
