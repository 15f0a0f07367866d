/* What a component can do through the public headers: sources, wrappers, shares and traits. */
#include "../support/harness.h"

#include <mpool/heap.h>

static int allocs_seen, frees_seen, closes;
static uint64_t capacity;
static void (*close_source)(void *arg);

static mpool_status_t see_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block)
{
    allocs_seen++;
    return module->inner->alloc(module->inner, size, align, flags, block);
}

static mpool_status_t see_free(mpool_module_t *module, void *block)
{
    frees_seen++;
    return module->inner->free(module->inner, block);
}

static void *offer(mpool_module_t *module, const char *name, const void *block)
{
    (void)module, (void)block;
    return strcmp(name, "wrapper.allocs") == 0 ? &allocs_seen : NULL;
}

static void count_close(void *arg)
{
    closes++;
    if (close_source)
        close_source(arg);
}

static mpool_status_t open_source(const mpool_request_t *request, mpool_source_t *source)
{
    const char *over = mpool_request_hint(request, "over");
    mpool_status_t status = mpool_source_open(over ? over : "mpool=system", source);
    close_source = source->close;
    source->close = count_close;
    source->capacity = capacity;
    return status;
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t wrappers[4];
    static int count;
    mpool_source_t source = {.struct_size = sizeof source};
    OK(open_source(request, &source));
    *module = &wrappers[count++];
    **module =
        (mpool_module_t){sizeof **module, .alloc = see_alloc, .free = see_free, .extension = offer,
                         .bypass_on_hit = mpool_request_number(request, "bypass", false)};
    return mpool_heap_create(request, &source, &(*module)->inner);
}

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("bypass", MPOOL_TYPE_BOOL, "")},
    {MPOOL_OPTION("over", MPOOL_TYPE_TEXT, "")},
    {MPOOL_OPTION("size", MPOOL_TYPE_SHARE, ""), .min = 1, .max = INT64_MAX},
    {MPOOL_OPTION("idle_keep", MPOOL_TYPE_SHARE, "")},
    {MPOOL_OPTION("thread_cache", MPOOL_TYPE_TEXT, "")},
    {0},
};

static void start(void)
{
    static const mpool_component_t wrapper = {MPOOL_COMPONENT("wrapper", "", -1), .hints = hints,
                                              .create = create};
    static const mpool_component_t plain = {MPOOL_COMPONENT("plain", "", -2), .hints = hints,
                                            .open_source = open_source};
    set_env_param("mpool_base_debugger", "no");
    OK(mpool_component_register(&wrapper));
    OK(mpool_component_register(&plain));
    OK(mpool_init());
}

static void cycle(mpool_t *pool, int times)
{
    for (int i = 0; i < times; i++)
        OK(mpool_free(pool, must_alloc(pool, 100)));
}

TEST(a_wrapper_sees_every_call_unless_it_lets_hits_pass)
{
    start();
    cycle(new_pool("mpool=wrapper"), 1000);
    EQUAL(allocs_seen, 1000);
    EQUAL(frees_seen, 1000);
    allocs_seen = frees_seen = 0;
    cycle(new_pool("mpool=wrapper,bypass=yes"), 1000);
    REQUIRE(allocs_seen == 1 && frees_seen <= 1);
}

TEST(the_inner_heap_serves_the_slots_that_a_wrapper_lacks)
{
    start();
    mpool_t *pool = new_pool("mpool=wrapper");
    REQUIRE(mpool_capabilities(pool) & MPOOL_CAN_CPU_ACCESS);
    char *block = must_alloc(pool, 64);
    block[63] = 7;
    block = mpool_realloc(pool, block, MIB);
    REQUIRE(block && block[63] == 7 && mpool_usable_size(block) == MIB);
    EQUAL(stats_of(pool).in_use, MIB);
    OK(mpool_free(NULL, block));
    OK(mpool_trim(pool));
    EQUAL(stats_of(pool).reserved, 0);
    OK(mpool_destroy(pool, 0));
    EQUAL(closes, 1);
}

TEST(an_extension_is_reached_through_the_layers)
{
    set_env_param("mpool_base_leak_report", "yes");
    capture_stderr();
    start();
    mpool_t *pool = new_pool("mpool=wrapper,size=1M,fallback=yes");
    void *first = must_alloc(pool, MIB);
    void *second = must_alloc(pool, MIB);
    mpool_module_t *top = NULL;
    OK(mpool_pool_module(NULL, first, &top));
    REQUIRE(top->extension(top, "wrapper.allocs", first) == &allocs_seen);
    REQUIRE(!top->extension(top, "wrapper.allocs", second) && !top->extension(top, "other", first));
    FAILS(mpool_pool_module(NULL, &top, &top), MPOOL_ERR_BAD_POINTER, "no live block");
}

TEST(a_share_is_a_cap_or_a_refusal)
{
    start();
    mpool_t *pool = NULL;
    FAILS(mpool_create("mpool=plain,size=1%", NULL, &pool), MPOOL_ERR_BAD_HINT,
          "size=1% means nothing");
    FAILS(mpool_create("mpool=plain,idle_keep=1%", NULL, &pool), MPOOL_ERR_BAD_HINT,
          "idle_keep=1%");
    FAILS(mpool_create("mpool=plain,thread_cache=lots", NULL, &pool), MPOOL_ERR_BAD_HINT,
          "thread_cache=lots");
    EQUAL(closes, 3);
    capacity = 400 * MIB;
    pool = new_pool("mpool=plain,size=1%");
    must_alloc(pool, 4 * MIB);
    GIVES_NULL(mpool_alloc(pool, 1, 0, 0), MPOOL_ERR_NO_MEMORY, "it may take 4 MiB");
}

TEST(a_source_maps_without_a_pool)
{
    mpool_source_t source = {.struct_size = sizeof source};
    FAILS(mpool_source_open("", &source), MPOOL_ERR_STATE, "mpool_init");
    start();
    OK(mpool_source_open(small_page_hints(), &source));
    mpool_segment_t segment = {sizeof segment, .size = 4 * source.granularity,
                               .align = source.granularity};
    OK(source.map(source.arg, &segment));
    memset(segment.base, 1, segment.size);
    REQUIRE(!mpool_find(segment.base));
    source.unmap(source.arg, &segment);
    source.close(source.arg);
    FAILS(mpool_source_open("fallback=yes", &source), MPOOL_ERR_BAD_HINT, "no fallback");
    FAILS(mpool_source_open("mpool=fake,monitor=manual", &source), MPOOL_ERR_NOT_SUPPORTED,
          "no source");
    FAILS(mpool_source_open("mpool=plain", &(mpool_source_t){0}), MPOOL_ERR_INVALID, "struct_size");
    EQUAL(closes, 1);
}

static char *range_memory;

static mpool_status_t create_fixed(const mpool_request_t *request, mpool_module_t **module)
{
    mpool_range_t range = {sizeof range,
                           range_memory,
                           64 * KIB,
                           .unit = (size_t)mpool_request_number(request, "unit", 0),
                           .capabilities = MPOOL_CAN_CPU_ACCESS,
                           .remedy = "buy more",
                           .close = count_close};
    return mpool_heap_create_fixed(request, &range, module);
}

TEST(a_component_carves_a_range_of_its_own)
{
    static const mpool_option_t unit[] = {{MPOOL_OPTION("unit", MPOOL_TYPE_SIZE, "")}, {0}};
    static const mpool_component_t fixed = {MPOOL_COMPONENT("mine", "", -1), .hints = unit,
                                            .create = create_fixed};
    range_memory = aligned_alloc(32 * KIB, 64 * KIB);
    OK(mpool_component_register(&fixed));
    start();
    mpool_t *pool = NULL;
    FAILS(mpool_create("mpool=mine,unit=1000", NULL, &pool), MPOOL_ERR_INVALID, "power of two");
    pool = new_pool("mpool=mine,unit=32K");
    REQUIRE(must_alloc(pool, 1) == range_memory);
    must_alloc(pool, 1);
    GIVES_NULL(mpool_alloc(pool, 1, 0, 0), MPOOL_ERR_NO_MEMORY, "buy more");
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    EQUAL(closes, 1);
}
