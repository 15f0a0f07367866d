/* What a component meets at the process's first allocation, and in its last mpool_finalize. */
#include "../support/harness.h"

#include <malloc.h>
#include <mpool/heap.h>
#include <pthread.h>
#include <stdatomic.h>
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
