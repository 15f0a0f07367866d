/* What a component meets at the process's first allocation, and in its last mpool_finalize. */
#include "../support/harness.h"

#include <malloc.h>
#include <mpool/heap.h>
#include <mpool/info.h>
#include <mpool/placement.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static _Alignas(64 * KIB) char memory[MIB];
static atomic_bool mapping, may_map;
static const char *kept_name;
static char name_at_unmap[16];

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    (void)arg;
    mapping = true;
    await(&may_map);
    EQUAL(segment->size, sizeof memory);
    segment->base = memory;
    return MPOOL_OK;
}

static void unmap(void *arg, const mpool_segment_t *segment)
{
    (void)arg, (void)segment;
    snprintf(name_at_unmap, sizeof name_at_unmap, "%s", kept_name);
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    mpool_param_info_t info = {.struct_size = sizeof info};
    OK(mpool_param_get("mpool_mine_name", &info));
    kept_name = info.value;
    return mpool_heap_create(
        request, &(mpool_source_t){sizeof(mpool_source_t), .map = map, .unmap = unmap}, module);
}

static mpool_t *pool_of_mine(void)
{
    static const mpool_option_t params[] = {
        {MPOOL_OPTION("name", MPOOL_TYPE_TEXT, "A name"), .default_value = ""}, {0}};
    static const mpool_component_t mine = {MPOOL_COMPONENT("mine", "", 1), .params = params,
                                           .create = create};
    OK(mpool_component_register(&mine));
    return new_pool("mpool=mine");
}

/* Installed before the library's own handler, so it runs after that has taken the locks. */
static void offer_the_first_claim(void)
{
    if (!mapping || may_map)
        return;
    may_map = true;
    usleep(50000);
    REQUIRE(!mpool_find(memory));
}

static void install_handler(void)
{
    pthread_atfork(offer_the_first_claim, NULL, NULL);
}

/* This runs before any library's constructor. */
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = install_handler;

static void *allocate(void *pool)
{
    return must_alloc(pool, 64);
}

static bool can_allocate(void *unused)
{
    (void)unused;
    return mpool_alloc(NULL, 64, 0, 0) != NULL;
}

TEST(a_lock_that_is_new_during_a_fork_waits_for_its_end)
{
    if (SANITIZED)
        SKIP("the sanitizers' own allocators can deadlock in such a child");
    pthread_t thread;
    mpool_t *pool = pool_of_mine();
    EQUAL(pthread_create(&thread, NULL, allocate, pool), 0);
    await(&mapping);
    require_in_child(can_allocate, NULL);
    REQUIRE(may_map);
    pthread_join(thread, NULL);
    REQUIRE(mpool_find(memory) == pool);
}

TEST(a_parameters_value_lasts_while_finalize_closes_the_pools)
{
    mallopt(M_PERTURB, 0xa5); /* so that a use after free shows without ASan too */
    char value[2 * KIB] = ""; /* too long for glibc's thread cache, which doesn't perturb */
    memset(value, 'x', sizeof value - 1);
    set_env_param("mpool_mine_name", value);
    may_map = true;
    mpool_t *pool = pool_of_mine();
    OK(mpool_free(pool, must_alloc(pool, 64)));
    OK(mpool_finalize());
    CONTAINS(name_at_unmap, "xxxxxxxxxxxxxxx");
}

static const char *const last_calls[] = {"a free that sweeps", "a free that unmaps",
                                         "a wrapper's free", "an unplace"};
static atomic_bool lingering, finalized, closed;
static void (*close_system)(void *arg);

static const char *last_call_label(int index)
{
    return last_calls[index];
}

/* Bounded, since a finalize that closes the pool may wait for this. */
static void linger(void)
{
    if (atomic_exchange(&lingering, true))
        return;
    for (int i = 0; i < 2000 && !finalized; i++)
        usleep(1000);
}

static void linger_in_callback(void *base, size_t size, void *unused)
{
    (void)base, (void)size, (void)unused;
    linger();
}

static mpool_status_t free_and_linger(mpool_module_t *module, void *block)
{
    mpool_status_t status = module->inner->free(module->inner, block);
    linger();
    return status;
}

static void note_close(void *arg)
{
    closed = true;
    close_system(arg);
}

static mpool_status_t create_over_system(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t wrapper = {sizeof wrapper, .free = free_and_linger};
    mpool_source_t source = {.struct_size = sizeof source};
    OK(mpool_source_open("mpool=system", &source));
    close_system = source.close;
    source.close = note_close;
    *module = &wrapper;
    return mpool_heap_create(request, &source,
                             mpool_request_hint(request, "wrap") ? &wrapper.inner : module);
}

static void *free_last(void *block)
{
    OK(mpool_free(NULL, block));
    return NULL;
}

static void *unplace_last(void *range)
{
    OK(mpool_unplace(NULL, range, MIB));
    return NULL;
}

TEST_EACH(finalize_spares_a_pool_whose_last_block_is_still_going, COUNT_OF(last_calls),
          last_call_label)
{
    static const mpool_option_t hints[] = {{MPOOL_OPTION("wrap", MPOOL_TYPE_BOOL, "")}, {0}};
    static const mpool_component_t over = {MPOOL_COMPONENT("over", "", 1), .hints = hints,
                                           .create = create_over_system};
    bool wraps = strstr(last_calls[_i], "wrapper");
    bool places = strstr(last_calls[_i], "unplace");
    set_env_param("mpool_base_debugger", "no");
    set_env_param("mpool_base_thread_cache", "0");
    set_env_param("mpool_base_idle_keep", "0");
    OK(mpool_component_register(&over));
    mpool_t *pool = new_pool(wraps ? "mpool=over,wrap=yes" : "mpool=over");
    void *last = places
                     ? mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : must_alloc(pool, MIB);
    if (places)
        OK(mpool_place(pool, last, MIB));
    if (!wraps)
        OK(mpool_on_release(pool, linger_in_callback, NULL));
    if (strstr(last_calls[_i], "sweeps"))
        usleep(1100000);
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, places ? unplace_last : free_last, last), 0);
    await(&lingering);
    OK(mpool_finalize());
    REQUIRE(!closed);
    finalized = true;
    pthread_join(thread, NULL);
    OK(mpool_init());
    OK(mpool_finalize());
    REQUIRE(closed);
}

static _Atomic(mpool_t *) moving_pool;
static atomic_bool counting, moved;

static void count_after_the_move(mpool_module_t *module, mpool_stats_t *stats)
{
    if (moving_pool && !atomic_exchange(&counting, true))
        await(&moved);
    module->inner->stats(module->inner, stats);
}

static mpool_status_t create_slow_to_count(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t wrapper = {sizeof wrapper, .stats = count_after_the_move};
    mpool_source_t source = {.struct_size = sizeof source};
    OK(mpool_source_open("mpool=system", &source));
    *module = &wrapper;
    return mpool_heap_create(request, &source, &wrapper.inner);
}

static void *move_to_the_second_tier(void *block)
{
    await(&counting);
    block = mpool_realloc(moving_pool, block, 2 * MIB);
    moved = true;
    return block;
}

TEST(finalize_counts_a_block_that_changes_tiers_meanwhile)
{
    static const mpool_option_t hints[] = {{MPOOL_OPTION("size", MPOOL_TYPE_SIZE, "")}, {0}};
    static const mpool_component_t slow = {MPOOL_COMPONENT("slow", "", 1), .hints = hints,
                                           .create = create_slow_to_count};
    set_env_param("mpool_base_debugger", "no");
    OK(mpool_component_register(&slow));
    mpool_t *pool = new_pool("mpool=slow,size=1M,fallback=yes");
    void *block = memcpy(must_alloc(pool, 100), "kept", sizeof "kept");
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, move_to_the_second_tier, block), 0);
    moving_pool = pool;
    OK(mpool_finalize());
    pthread_join(thread, &block);
    REQUIRE(mpool_usable_size(block) >= 2 * MIB);
    CONTAINS(block, "kept");
    OK(mpool_free(NULL, block));
}

static const char *const pool_calls[] = {"trim", "reset_peak", "get_stats", "release_memory"};
static atomic_bool may_linger;

static const char *pool_call_label(int index)
{
    return pool_calls[index];
}

static void count_after_lingering(mpool_module_t *module, mpool_stats_t *stats)
{
    if (may_linger)
        linger();
    module->inner->stats(module->inner, stats);
}

static mpool_status_t reset_after_lingering(mpool_module_t *module)
{
    linger();
    return module->inner->reset_peak(module->inner);
}

static mpool_status_t create_slow_to_answer(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t wrapper = {sizeof wrapper, .stats = count_after_lingering,
                                     .reset_peak = reset_after_lingering};
    mpool_source_t source = {.struct_size = sizeof source};
    OK(mpool_source_open("mpool=system", &source));
    close_system = source.close;
    source.close = note_close;
    *module = &wrapper;
    return mpool_heap_create(request, &source, &wrapper.inner);
}

static mpool_t *called_pool;

static void *call_on_the_pool(void *name)
{
    mpool_stats_t stats = {.struct_size = sizeof stats};
    may_linger = true;
    OK(strcmp(name, "trim") == 0         ? mpool_trim(called_pool)
       : strcmp(name, "reset_peak") == 0 ? mpool_reset_peak(called_pool)
       : strcmp(name, "get_stats") == 0  ? mpool_get_stats(called_pool, &stats)
                                         : mpool_release_memory(called_pool, memory, MIB));
    return NULL;
}

TEST_EACH(finalize_spares_an_empty_pool_during, COUNT_OF(pool_calls), pool_call_label)
{
    static const mpool_component_t slow = {MPOOL_COMPONENT("slow", "", 1),
                                           .create = create_slow_to_answer};
    set_env_param("mpool_base_debugger", "no");
    OK(mpool_component_register(&slow));
    called_pool = new_pool("mpool=slow");
    OK(mpool_free(called_pool, must_alloc(called_pool, 64)));
    OK(mpool_on_release(called_pool, linger_in_callback, NULL));
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, call_on_the_pool, (void *)pool_calls[_i]), 0);
    await(&lingering);
    OK(mpool_finalize());
    bool closed_early = closed;
    finalized = true;
    pthread_join(thread, NULL);
    REQUIRE(!closed_early);
    OK(mpool_init());
    OK(mpool_finalize());
    REQUIRE(closed);
    FAILS(mpool_trim(called_pool), MPOOL_ERR_STATE, "closed this pool");
}

TEST(finalize_spares_a_range_whose_late_free_is_still_going)
{
    set_env_param("mpool_base_debugger", "no");
    OK(mpool_init());
    mpool_t *pool = NULL;
    OK(mpool_create(NULL, &(mpool_options_t){sizeof(mpool_options_t), memory, .size = MIB}, &pool));
    void *last = must_alloc(pool, 64);
    OK(mpool_on_release(pool, linger_in_callback, NULL));
    OK(mpool_finalize());
    OK(mpool_init());
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, free_last, last), 0);
    await(&lingering);
    OK(mpool_finalize());
    bool has_waited = !mpool_find(memory);
    finalized = true;
    pthread_join(thread, NULL);
    REQUIRE(!has_waited && !mpool_find(memory));
}

/* As if a second rank had the same figures. */
static mpool_status_t sum_of_two(void *calls, uint64_t *values, size_t count)
{
    ++*(int *)calls;
    for (size_t i = 0; i < count; i++)
        values[i] *= 2;
    return MPOOL_OK;
}

/* A rank on which another library keeps mpool open would not join in a second time. */
TEST(a_later_init_asks_for_no_second_summary)
{
    int calls[2] = {0, 0};
    set_env_param("mpool_base_summary", "/dev/null");
    for (int i = 0; i < COUNT_OF(calls); i++) {
        OK(mpool_init());
        OK(mpool_summarize(0, 2, sum_of_two, &calls[i]));
        OK(mpool_finalize());
    }
    REQUIRE(calls[0] > 0);
    EQUAL(calls[1], 0);
}
