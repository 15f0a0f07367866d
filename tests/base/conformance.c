/* What every allocating pool must do. */
#include "../support/backends.h"

#include <pthread.h>
#include <stdatomic.h>

#define CONFORMS(name) TEST_EACH(name, backend_count(), backend_label)
#define ROOMY (96 * MIB)

static const size_t sizes[] = {1, 16, 17, 100, 1032, 4096, 5000, 65536, 100000, MIB, 5 * MIB + 1};

static bool is_filled(const void *block, size_t size, unsigned char byte)
{
    const unsigned char *bytes = contents(block);
    return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

CONFORMS(every_alignment_works_and_survives_realloc)
{
    mpool_t *pool = open_backend(_i, ROOMY);
    for (size_t align = 1; align <= 2 * MIB; align *= 2) {
        for (int i = 0; i < COUNT_OF(sizes) - 1; i++) {
            char *block = mpool_alloc(pool, sizes[i], align, 0);
            char *neighbour = mpool_alloc(pool, sizes[i], align, 0);
            REQUIRE(block && neighbour);
            EQUAL(((uintptr_t)block | (uintptr_t)neighbour) % align, 0);
            REQUIRE(mpool_usable_size(block) >= sizes[i]);
            block = mpool_realloc(pool, block, 3 * sizes[i] + 40);
            REQUIRE(block);
            EQUAL((uintptr_t)block % align, 0);
            OK(mpool_free(pool, block));
            OK(mpool_free(pool, neighbour));
        }
    }
    EQUAL(mpool_default_alignment(pool), backend_default_align());
    for (int i = 0; i < 10; i++)
        EQUAL((uintptr_t)must_alloc(pool, 1) % backend_default_align(), 0);
}

CONFORMS(bad_requests_fail_cleanly)
{
    mpool_t *pool = open_backend(_i, ROOMY);
    OK(mpool_free(pool, must_alloc(pool, 64)));
    REQUIRE(!mpool_alloc(pool, 0, 0, 0) && !mpool_realloc(pool, NULL, 0));
    OK(mpool_free(pool, NULL));
    EQUAL(mpool_last_status(), MPOOL_OK);
    GIVES_NULL(mpool_alloc(pool, 64, 3, 0), MPOOL_ERR_INVALID, "alignment 3");
    GIVES_NULL(mpool_alloc(pool, 64, 48, 0), MPOOL_ERR_INVALID, "power of two");
    GIVES_NULL(mpool_alloc(pool, 64, 0, 0x100), MPOOL_ERR_INVALID, "flags");
    void *block = must_alloc(pool, 100000);
    memset(contents(block), 7, 100000);
    static const size_t huge[] = {SIZE_MAX,     SIZE_MAX - 15,    SIZE_MAX - 4096,
                                  SIZE_MAX / 2, SIZE_MAX / 2 + 1, (size_t)1 << 48};
    for (int i = 0; i < COUNT_OF(huge); i++) {
        GIVES_NULL(mpool_alloc(pool, huge[i], 0, 0), MPOOL_ERR_NO_MEMORY, "out of memory");
        GIVES_NULL(mpool_alloc(pool, huge[i], 2 * MIB, 1), MPOOL_ERR_NO_MEMORY, "out of memory");
        GIVES_NULL(mpool_realloc(pool, block, huge[i]), MPOOL_ERR_NO_MEMORY, "out of memory");
    }
    GIVES_NULL(mpool_alloc(pool, 1, (size_t)1 << 63, 0), MPOOL_ERR_NO_MEMORY, "out of memory");
    REQUIRE(is_filled(block, 100000, 7));
    EQUAL(stats_of(pool).live_blocks, 1);
}

CONFORMS(zeroed_blocks_are_zero_on_reused_memory)
{
    mpool_t *pool = open_backend(_i, ROOMY);
    for (int i = 0; i < 3 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 3];
        void *block = mpool_alloc(pool, size, 16, MPOOL_ALLOC_ZERO);
        REQUIRE(block && is_filled(block, size, 0));
        memset(contents(block), 0xff, mpool_usable_size(block));
        OK(mpool_free(pool, block));
    }
}

CONFORMS(bad_pointers_change_nothing)
{
    mpool_t *pool = open_backend(_i, 32 * MIB);
    mpool_t *other = another_pool();
    void *foreign = malloc(64);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        char *block = must_alloc(pool, sizes[i]);
        char *freed = must_alloc(pool, sizes[i]);
        OK(mpool_free(pool, freed));
        void *bad[] = {freed,
                       block + 1,
                       block + 8,
                       block + ((mpool_usable_size(block) - 1) | 1),
                       foreign,
                       &foreign,
                       (void *)1,
                       (void *)((uintptr_t)block | 1UL << 48),
                       (void *)UINTPTR_MAX};
        for (int j = 0; j < COUNT_OF(bad); j++) {
            FAILS(mpool_free(pool, bad[j]), MPOOL_ERR_BAD_POINTER, "0x");
            FAILS(mpool_free(NULL, bad[j]), MPOOL_ERR_BAD_POINTER, "0x");
            GIVES_NULL(mpool_realloc(pool, bad[j], 8), MPOOL_ERR_BAD_POINTER, "0x");
            EQUAL(mpool_usable_size(bad[j]), 0);
        }
        FAILS(mpool_free(other, block), MPOOL_ERR_BAD_POINTER, "another pool");
        EQUAL(stats_of(pool).live_blocks, 1);
        OK(mpool_free(NULL, block));
    }
    free(foreign);
}

CONFORMS(find_knows_the_first_and_last_byte)
{
    mpool_t *pool = open_backend(_i, ROOMY);
    char *block = NULL;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        block = must_alloc(pool, sizes[i]);
        REQUIRE(mpool_find(block) == pool && mpool_find(block + sizes[i] - 1) == pool);
    }
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++)
        REQUIRE(!mpool_find((void *)(next_random(&seed) << 8 | 1UL << (48 + i % 16))));
    REQUIRE(!mpool_find(NULL) && !mpool_find(&seed));
    FAILS(mpool_destroy(pool, 0), MPOOL_ERR_BUSY, "11 live blocks");
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    REQUIRE(!mpool_find(block));
    FAILS(mpool_free(NULL, block), MPOOL_ERR_BAD_POINTER, "no pool");
    GIVES_NULL(mpool_alloc(pool, 1, 0, 0), MPOOL_ERR_INVALID, "destroyed");
}

CONFORMS(realloc_works_in_place_when_it_can)
{
    mpool_t *pool = open_backend(_i, ROOMY);
    void *block = mpool_realloc(pool, NULL, 512 * KIB);
    REQUIRE(block && mpool_realloc(pool, block, 128 * KIB) == block);
    EQUAL(stats_of(pool).in_use, 128 * KIB);
    REQUIRE(mpool_realloc(NULL, block, 400 * KIB) == block);
    EQUAL(mpool_usable_size(block), 400 * KIB);
    REQUIRE(!mpool_realloc(pool, block, 0));
    EQUAL(stats_of(pool).live_blocks, 0);
}

CONFORMS(a_small_loop_stops_calling_the_source)
{
    if (backend_has_red_zones(_i))
        SKIP("red zones and held blocks take room");
    mpool_t *pool = open_backend(_i, ROOMY);
    mpool_stats_t warm = {0};
    for (int round = 0; round < 100000; round++) {
        void *first = must_alloc(pool, 1032);
        void *second = must_alloc(pool, 1032);
        OK(mpool_free(pool, first));
        OK(mpool_free(pool, second));
        if (round == 10)
            warm = stats_of(pool);
    }
    mpool_stats_t stats = stats_of(pool);
    EQUAL(stats.source_maps + stats.source_unmaps, warm.source_maps + warm.source_unmaps);
    EQUAL(stats.allocations, 200000);
}

static pthread_barrier_t barrier;
static mpool_t *shared_pool;

static void *fill_cache_and_wait(void *wait)
{
    void *blocks[40];
    for (int i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(shared_pool, (size_t)64 << i % 13);
    for (int i = 0; i < COUNT_OF(blocks); i++)
        OK(mpool_free(shared_pool, blocks[i]));
    for (int i = 0; wait && i < 2; i++)
        pthread_barrier_wait(&barrier);
    return NULL;
}

CONFORMS(all_of_the_limit_can_be_had_despite_caches)
{
    if (backend_has_red_zones(_i))
        SKIP("red zones and held blocks take room");
    shared_pool = open_backend(_i, 32 * MIB);
    pthread_t idle;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&idle, NULL, fill_cache_and_wait, &barrier);
    pthread_barrier_wait(&barrier);
    run_threads(1, fill_cache_and_wait);

    void *all = mpool_alloc(shared_pool, 32 * MIB, 16, 0);
    REQUIRE(all);
    EQUAL(mpool_last_status(), MPOOL_OK);
    GIVES_NULL(mpool_alloc(shared_pool, 1000, 0, 0), MPOOL_ERR_NO_MEMORY, "for 1000 bytes");
    CONTAINS(mpool_last_error(), "32 MiB in use");
    CONTAINS(mpool_last_error(), "largest free block 0 B");
    CONTAINS(mpool_last_error(), "raise the ");
    OK(mpool_free(shared_pool, all));
    for (int i = 0; i < 32; i++)
        REQUIRE(mpool_alloc(shared_pool, MIB, 16, 0));
    EQUAL(stats_of(shared_pool).peak_reserved, 32 * MIB);
    pthread_barrier_wait(&barrier);
    pthread_join(idle, NULL);
}

static void count_released(void *base, size_t size, void *total)
{
    REQUIRE(mpool_find(base));
    *(size_t *)total += size;
}

CONFORMS(trim_and_destroy_announce_what_goes_back)
{
    mpool_t *pool = open_backend(_i, ROOMY);
    size_t released = 0;
    OK(mpool_on_release(pool, count_released, &released));
    void *blocks[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); i++)
        blocks[i] = must_alloc(pool, sizes[i]);
    size_t reserved = stats_of(pool).reserved;
    for (int i = 0; i < COUNT_OF(sizes); i++)
        OK(mpool_free(pool, blocks[i]));
    OK(mpool_trim(pool));
    EQUAL(stats_of(pool).reserved, backend_is_fixed() ? reserved : 0);
    EQUAL(released, backend_is_fixed() ? 0 : reserved);
    OK(mpool_destroy(pool, 0));
    EQUAL(released, reserved);
}

CONFORMS(blocks_outlive_the_last_finalize)
{
    mpool_t *pool = open_backend(_i, 32 * MIB);
    void *early = must_alloc(pool, 64);
    void *late = must_alloc(pool, 64);
    OK(mpool_free(pool, early));
    memset(contents(late), 9, 64);
    OK(mpool_finalize());
    GIVES_NULL(mpool_alloc(pool, 64, 0, 0), MPOOL_ERR_STATE, "mpool_finalize");
    OK(mpool_init());
    must_alloc(another_pool(), 64);
    REQUIRE(is_filled(late, 64, 9));
    OK(mpool_free(NULL, late));
    FAILS(mpool_free(pool, late), MPOOL_ERR_BAD_POINTER, "freed already");
    REQUIRE(backend_is_fixed() || stats_of(pool).reserved == 0);
    OK(mpool_destroy(pool, 0));
}

static bool use_after_fork(void *block)
{
    void *own = mpool_alloc(shared_pool, 64, 0, 0);
    if (!(mpool_capabilities(shared_pool) & MPOOL_CAN_FORK))
        return !own && mpool_last_status() == MPOOL_ERR_FORKED &&
               mpool_free(NULL, block) == MPOOL_ERR_FORKED && mpool_finalize() == MPOOL_OK;
    memset(block, 2, 64);
    return own && mpool_free(NULL, block) == MPOOL_OK && mpool_trim(shared_pool) == MPOOL_OK;
}

CONFORMS(a_forked_child_never_disturbs_the_parent)
{
    shared_pool = open_backend(_i, ROOMY);
    void *block = must_alloc(shared_pool, 64);
    OK(mpool_free(shared_pool, must_alloc(shared_pool, 64)));
    memset(contents(block), 1, 64);
    require_in_child(use_after_fork, block);
    REQUIRE(is_filled(block, 64, 1));
    OK(mpool_free(shared_pool, block));
}

/* The model: each block has its own byte, so an overlap or a lost copy shows. */
typedef struct {
    void *block;
    size_t size, align;
    unsigned char byte;
} model_t;

static void change_at_random(mpool_t *pool, model_t *model, uint64_t *seed)
{
    size_t size = random_size(seed, next_random(seed) % 64 ? 14 : 20);
    if (model->block)
        REQUIRE(is_filled(model->block, model->size, model->byte));
    if (!model->block) {
        bool zero = next_random(seed) % 4 == 0;
        model->align = (size_t)1 << next_random(seed) % (next_random(seed) % 16 ? 8 : 16);
        model->block = mpool_alloc(pool, size, model->align, zero ? MPOOL_ALLOC_ZERO : 0);
        REQUIRE(model->block && (!zero || is_filled(model->block, size, 0)));
    } else if (next_random(seed) % 3 == 0) {
        model->block = mpool_realloc(pool, model->block, size);
        REQUIRE(model->block &&
                is_filled(model->block, size < model->size ? size : model->size, model->byte));
    } else {
        OK(mpool_free(size % 2 ? pool : NULL, model->block));
        model->block = NULL;
        return;
    }
    EQUAL((uintptr_t)model->block % model->align, 0);
    model->size = mpool_usable_size(model->block);
    model->byte = (unsigned char)(1 + next_random(seed) % 255);
    REQUIRE(model->size >= size);
    memset(contents(model->block), model->byte, model->size);
}

static model_t models[500];

static void check_totals_and_free(mpool_t *pool)
{
    uint64_t blocks = 0;
    uint64_t bytes = 0;
    mpool_stats_t stats = stats_of(pool);
    for (model_t *model = models; model < models + COUNT_OF(models); model++) {
        blocks += model->block != NULL;
        bytes += model->block ? model->size : 0;
        OK(mpool_free(pool, model->block));
        model->block = NULL;
    }
    EQUAL(stats.live_blocks, blocks);
    EQUAL(stats.in_use, bytes);
    REQUIRE(stats.in_use <= stats.peak && stats.peak <= stats.peak_reserved);
}

CONFORMS(random_operations_match_the_model)
{
    mpool_t *pool = open_backend(_i, 32 * MIB);
    for (uint64_t round = 1, seed = 1; round <= 3; seed = ++round) {
        for (int step = 0; step < 10000; step++) {
            change_at_random(pool, &models[next_random(&seed) % COUNT_OF(models)], &seed);
            if (step % 2500 == 0)
                OK(mpool_trim(pool));
        }
        check_totals_and_free(pool);
    }
    OK(mpool_destroy(pool, 0));
}

static void *change_shared_models(void *index)
{
    static atomic_flag taken[COUNT_OF(models)];
    uint64_t seed = (uintptr_t)index + 100;
    for (int step = 0; step < 4000; step++) {
        size_t at = next_random(&seed) % COUNT_OF(models);
        if (atomic_flag_test_and_set(&taken[at]))
            continue;
        change_at_random(shared_pool, &models[at], &seed);
        atomic_flag_clear(&taken[at]);
        if (step % 500 == 0)
            OK(mpool_trim(shared_pool));
    }
    return NULL;
}

CONFORMS(threads_free_each_others_blocks)
{
    shared_pool = open_backend(_i, 64 * MIB);
    run_threads(6, change_shared_models);
    check_totals_and_free(shared_pool);
    OK(mpool_destroy(shared_pool, 0));
}
