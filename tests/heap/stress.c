/* Many threads that come and go, with trims, forks and short-lived pools meanwhile. */
#include "../support/harness.h"
#include "../support/ledger.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREADS 64
#define SLOTS 512

/* A block starts with this, and the rest follows from it. */
typedef struct {
    size_t size;
    unsigned char fill;
} header_t;

static mpool_t *pools[4];
static mpool_rcache_t *cache;
static _Atomic(header_t *) slots[SLOTS];
static atomic_long threads_started, forks;
static pthread_key_t leftover;
static long generations;

static header_t *fill(header_t *block, size_t size, uint64_t *seed)
{
    REQUIRE(block);
    *block = (header_t){size, (unsigned char)next_random(seed)};
    memset(block + 1, block->fill, size - sizeof *block);
    return block;
}

static bool is_intact(const header_t *block, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)(block + 1);
    size -= sizeof *block;
    return size == 0 || (bytes[0] == block->fill && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static size_t some_size(uint64_t *seed)
{
    return sizeof(header_t) + random_size(seed, next_random(seed) % 64 ? 12 : 19);
}

static header_t *new_block(mpool_t *pool, uint64_t *seed)
{
    size_t size = some_size(seed);
    return fill(mpool_alloc(pool, size, (size_t)16 << next_random(seed) % 10, 0), size, seed);
}

static void check_and_free(void *block)
{
    REQUIRE(!block || is_intact(block, ((header_t *)block)->size));
    OK(mpool_free(NULL, block));
}

static header_t *resize(header_t *block, uint64_t *seed)
{
    size_t size = some_size(seed);
    header_t *resized = mpool_realloc(NULL, block, size);
    REQUIRE(resized && is_intact(resized, size < resized->size ? size : resized->size));
    return fill(resized, size, seed);
}

static void use_a_pool_of_its_own(uint64_t *seed)
{
    mpool_t *pool = NULL;
    OK(mpool_create("size=8M", NULL, &pool));
    header_t *kept = new_block(pool, seed);
    check_and_free(new_block(pool, seed));
    REQUIRE(is_intact(kept, kept->size));
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
}

static bool use_pools_in_child(void *seed)
{
    for (int slot = 0; slot < SLOTS; slot++) {
        check_and_free(slots[slot]);
        slots[slot] = new_block(pools[slot % COUNT_OF(pools)], seed);
    }
    use_a_pool_of_its_own(seed);
    return mpool_trim(pools[0]) == MPOOL_OK && mpool_trim(pools[1]) == MPOOL_OK;
}

static void register_briefly(header_t *block)
{
    mpool_region_t *region = NULL;
    OK(mpool_rcache_get(cache, block, block->size, 0, &region));
    REQUIRE((char *)mpool_region_base(region) <= (char *)block);
    mpool_rcache_put(cache, region);
}

static void *work(void *unused)
{
    uint64_t seed = (uint64_t)++threads_started;
    for (int step = 0; step < 400; step++) {
        mpool_t *pool = pools[next_random(&seed) % COUNT_OF(pools)];
        uint64_t dice = next_random(&seed) % 1000;
        header_t *block =
            atomic_exchange(&slots[next_random(&seed) % SLOTS], new_block(pool, &seed));
        if (block && dice < 100)
            block = resize(block, &seed);
        if (block && dice >= 990)
            register_briefly(block);
        check_and_free(block);
        if (dice == 100)
            OK(mpool_trim(pool));
        else if (dice == 101)
            REQUIRE(stats_of(pool).in_use < GIB);
        else if (dice == 102)
            use_a_pool_of_its_own(&seed);
    }
    pthread_setspecific(leftover, new_block(pools[0], &seed));
    return unused;
}

/* The sanitizers' own allocators are not safe across such a fork. */
static void *start_one_after_another(void *index)
{
    uint64_t seed = 1000 + (uintptr_t)index;
    for (long generation = 0; generation < generations; generation++) {
        pthread_t thread;
        EQUAL(pthread_create(&thread, NULL, work, NULL), 0);
        if (!SANITIZED && (uintptr_t)index % 16 == 0 && ++forks)
            require_in_child(use_pools_in_child, &seed);
        pthread_join(thread, NULL);
    }
    return NULL;
}

static const char *label(int index)
{
    return index ? "audited" : "plain";
}

TEST_EACH(sixty_four_threads_come_and_go, 2, label)
{
    static ledger_t ledger;
    const char *asked = getenv("TEST_GENERATIONS");
    generations = asked ? strtol(asked, NULL, 10) : SANITIZED ? 4 : 30;
    if (_i) {
        set_env_param("mpool_base_trace", scratch_path("trace"));
        set_env_param("mpool_base_leak_report", "yes");
        set_env_param("mpool_base_debugger", "yes");
        capture_stderr();
    }
    pools[0] = new_pool(NULL);
    pools[1] = new_pool("size=48M,idle_keep=0");
    pools[2] = new_pool("thread_cache=0");
    mpool_options_t options = {sizeof options, must_alloc(pools[0], 32 * MIB), .size = 32 * MIB};
    OK(mpool_create(NULL, &options, &pools[3]));
    mpool_registrar_t registrar = ledger_registrar(&ledger);
    OK(mpool_rcache_create("monitor=manual,max_regions=50", &registrar, &cache));
    EQUAL(pthread_key_create(&leftover, check_and_free), 0);

    run_threads(THREADS, start_one_after_another);
    EQUAL(threads_started, THREADS * generations);
    for (int slot = 0; slot < SLOTS; slot++)
        check_and_free(slots[slot]);
    OK(mpool_rcache_destroy(cache));
    EQUAL(ledger.pins, ledger.unpins);
    OK(mpool_destroy(pools[3], 0));
    OK(mpool_free(NULL, options.base));
    for (int i = 0; i < 3; i++) {
        OK(mpool_trim(pools[i]));
        EQUAL(stats_of(pools[i]).reserved, 0);
        OK(mpool_destroy(pools[i], 0));
    }
    printf("# %ld threads, %ld forks\n", (long)threads_started, (long)forks);
    fflush(stdout);
}
