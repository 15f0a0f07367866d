/* Hints, the choice of a component, and components that a program brings. */
#include "../support/harness.h"

#include <mpool/component.h>
#include <mpool/info.h>
#include <sys/stat.h>

static int queries, finalizes;
static char seen[256];

static mpool_status_t own_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block)
{
    (void)module, (void)flags;
    return size < 1000 && posix_memalign(block, align, size) == 0 ? MPOOL_OK : MPOOL_ERR_NO_MEMORY;
}

static mpool_status_t own_free(mpool_module_t *module, void *block)
{
    (void)module;
    free(block);
    return MPOOL_OK;
}

static void own_finalize(mpool_module_t *module)
{
    finalizes++;
    free(module);
}

static mpool_status_t own_query(const mpool_request_t *request)
{
    queries++;
    const char *colour = mpool_request_hint(request, "colour");
    return colour && strcmp(colour, "green") == 0
               ? MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "green is sold out")
               : MPOOL_OK;
}

/* Only as large as its five required slots, like a module of an older release. */
static mpool_status_t own_create(const mpool_request_t *request, mpool_module_t **module)
{
    const char *path = mpool_request_hint(request, "path");
    const char *lanes = mpool_request_hint(request, "lanes");
    snprintf(seen, sizeof seen, "%s|%s", path ? path : "", lanes ? lanes : "");
    mpool_module_t ops = {.struct_size = offsetof(mpool_module_t, inspect),
                          .capabilities = MPOOL_CAN_CPU_ACCESS,
                          .alloc = own_alloc,
                          .free = own_free,
                          .finalize = own_finalize};
    void *made = malloc(ops.struct_size);
    REQUIRE(made);
    *module = memcpy(made, &ops, ops.struct_size);
    return MPOOL_OK;
}

static const mpool_option_t own_hints[] = {
    {MPOOL_OPTION("colour", MPOOL_TYPE_CHOICE, ""), .choices = "red|green"},
    {MPOOL_OPTION("path", MPOOL_TYPE_TEXT, "")},
    {MPOOL_OPTION("lanes", MPOOL_TYPE_LIST, "")},
    {0}};
static const mpool_option_t own_params[] = {
    {MPOOL_OPTION("depth", MPOOL_TYPE_INT, ""), .default_value = "4"}, {0}};
static const mpool_component_t own = {MPOOL_COMPONENT("own", "", 45), .params = own_params,
                                      .hints = own_hints, .query = own_query, .create = own_create};

static void start(void)
{
    OK(mpool_component_register(&own));
    OK(mpool_init());
}

static mpool_t *lookup(const char *hints)
{
    mpool_t *pool = NULL;
    OK(mpool_lookup(hints, &pool));
    return pool;
}

#define SERVED_BY(hints, name) ck_assert_str_eq(mpool_component_name(lookup(hints)), name)

TEST(the_default_pool_probes_no_other_component_or_library)
{
    start();
    OK(mpool_free(NULL, must_alloc(NULL, 64)));
    SERVED_BY(NULL, "system");
    REQUIRE(lookup("") == lookup(NULL) && lookup(" , ") == lookup(NULL));
    EQUAL(queries, 0);
    REQUIRE(!is_library_loaded("libmemkind") && !is_library_loaded("libuc") &&
            !is_library_loaded("libcuda"));
}

TEST(priority_decides_and_ties_go_by_name)
{
    set_env_param("mpool_own_priority", "50");
    start();
    SERVED_BY("", "own");
    SERVED_BY("type=dram", "system");
    OK(mpool_finalize());
    set_env_param("mpool_system_priority", "51");
    OK(mpool_init());
    SERVED_BY("", "system");
    SERVED_BY("colour=red", "own");
    EQUAL(mpool_last_status(), MPOOL_OK);
}

TEST(a_hint_overrides_the_list_but_not_an_exclusion)
{
    mpool_t *pool = NULL;
    set_env_param("mpool", " Own ");
    start();
    SERVED_BY("", "own");
    SERVED_BY("mpool=SYSTEM", "system");
    FAILS(mpool_lookup("type=dram", &pool), MPOOL_ERR_UNAVAILABLE, "[system: not allowed by");
    OK(mpool_finalize());
    set_env_param("mpool", "^system,memkind");
    OK(mpool_init());
    SERVED_BY("", "own");
    FAILS(mpool_lookup("mpool=system", &pool), MPOOL_ERR_UNAVAILABLE, "mpool=^system,memkind");
}

TEST(memkind_becomes_the_default_by_name_or_priority)
{
    if (!HAVE_MEMKIND)
        SKIP("built without libmemkind");
    set_env_param("mpool", "memkind");
    OK(mpool_init());
    SERVED_BY("", "memkind");
    OK(mpool_finalize());
    set_env_param("mpool", "");
    set_env_param("mpool_memkind_priority", "90");
    OK(mpool_init());
    SERVED_BY("", "memkind");
}

TEST(a_refusal_gives_every_reason)
{
    mpool_t *pool = NULL;
    start();
    FAILS(mpool_lookup("colour=green", &pool), MPOOL_ERR_UNAVAILABLE, "[own: green is sold out]");
    CONTAINS(mpool_last_error(), "[system: takes no colour hint]");
    FAILS(mpool_explain("colour=red,type=dram", NULL, NULL), MPOOL_ERR_UNAVAILABLE, "no type hint");
    REQUIRE(!pool);
}

TEST(hints_that_mean_the_same_share_a_pool)
{
    if (PAGE_BYTES != 4 * KIB)
        SKIP("it spells page_size=4K, which this kernel lacks");
    start();
    mpool_t *pool = lookup("type=dram,size=1G,page_size=4K");
    static const char *const same[] = {
        " SIZE = 1024 MiB , Page_Size=4kb,,TYPE=DRAM,", "'page_size=4096,size=\"1g\",type=dram'",
        "type=memkind_default,kind_bits=memkind_mask_page_size_4KB,size=0x40000000",
        "type=dram,size=1G,page_size=4K,size=1024M,fallback=off\r\n"};
    for (int i = 0; i < COUNT_OF(same); i++)
        REQUIRE(lookup(same[i]) == pool);
    REQUIRE(lookup("type=dram,size=2G,page_size=4K") != pool);
    FAILS(mpool_destroy(pool, MPOOL_DESTROY_FORCE), MPOOL_ERR_INVALID, "shared pool");
    lookup("lanes=3, 0,1-2,5,path=\"/Mixed Case,x\"");
    ck_assert_str_eq(seen, "/Mixed Case,x|0-3,5");
}

TEST(values_that_differ_only_in_blanks_or_quotes_never_share_a_pool)
{
    static const char *const names[] = {"a", "a ", "a,b", "a=\"", "a,1", "a,"};
    mpool_t *pools[COUNT_OF(names)];
    OK(mpool_init());
    for (int i = 0; i < COUNT_OF(names); i++) {
        char hints[600];
        EQUAL(mkdir(scratch_path(names[i]), 0700), 0);
        snprintf(hints, sizeof hints, "dir='%s'", scratch_path(names[i]));
        OK(mpool_lookup(hints, &pools[i]));
        for (int earlier = 0; earlier < i; earlier++)
            REQUIRE(pools[earlier] != pools[i]);
    }
    char unquoted[600];
    mpool_t *pool = NULL;
    snprintf(unquoted, sizeof unquoted, "dir=%s", scratch_path("a "));
    OK(mpool_lookup(unquoted, &pool));
    REQUIRE(pool == pools[0]);
    FAILS(mpool_lookup("dir=a'\"\u201d\u2019", &pool), MPOOL_ERR_BAD_HINT, "every kind of quote");
}

TEST(bad_hints_suggest_the_nearest)
{
    char least[32];
    snprintf(least, sizeof least, "give at least %zu KiB", PAGE_BYTES / KIB);
    const char *const cases[][2] = {{"typ=dram", "did you mean type?"},
                                    {"type=hbm", "did you mean hbw?"},
                                    {"colour=gren", "did you mean green?"},
                                    {"type=cuda", "did you mean cuda:"},
                                    {"mpool=^system", "the parameter mpool"},
                                    {"mpool=memkid", "did you mean memkind?"},
                                    {"size=abc", "takes a size"},
                                    {"size=1,5G", "'1,5G'"},
                                    {"size=0", "at least 1"},
                                    {"size=100", least},
                                    {"hbw", "write key=value"},
                                    {"type=", "has no value"},
                                    {"path='a", "never closes"},
                                    {"type=dram,type=hbw", "keep one"}};
    mpool_t *pool = NULL;
    start();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        FAILS(mpool_explain(cases[i][0], NULL, NULL), MPOOL_ERR_BAD_HINT, cases[i][1]);
        FAILS(mpool_lookup(cases[i][0], &pool), MPOOL_ERR_BAD_HINT, cases[i][1]);
    }
    char spaces[4098] = "";
    memset(spaces, ' ', 4096);
    OK(mpool_lookup(spaces, &pool));
    spaces[4096] = ' ';
    FAILS(mpool_lookup(spaces, &pool), MPOOL_ERR_BAD_HINT, "limit of 4 KiB");
}

TEST(fallback_is_asked_for_warned_of_once_and_counted)
{
    start();
    capture_stderr();
    mpool_t *absent = lookup("colour=green,fallback=yes");
    must_alloc(lookup("fallback=yes,colour=green"), 64);
    EQUAL(stats_of(absent).fallback, MIB);

    mpool_t *full = lookup("size=1M,fallback=yes");
    char *block = must_alloc(full, MIB);
    block[0] = 5;
    EQUAL(stats_of(full).fallback, 0);
    OK(mpool_free(full, must_alloc(full, MIB)));
    block = mpool_realloc(full, block, 2 * MIB);
    REQUIRE(block && block[0] == 5 && mpool_find(block) == full);
    REQUIRE(stats_of(full).fallback >= 2 * MIB && stats_of(full).fallback <= 3 * MIB);
    EQUAL(stats_of(full).fallback, stats_of(full).reserved - MIB);
    EQUAL(stats_of(full).live_blocks, 1);
    EQUAL(mpool_last_status(), MPOOL_OK);
    const char *warnings = captured_stderr();
    EQUAL(count_occurrences(warnings, "green is sold out"), 1);
    EQUAL(count_occurrences(warnings, "going on in plain DRAM"), 1);
}

TEST(dram_never_stands_in_for_a_monitor_or_a_context)
{
    mpool_t *pool = NULL;
    set_env_param("mpool", "^fake,shadow");
    start();
    FAILS(mpool_lookup("mpool=fake,fallback=yes", &pool), MPOOL_ERR_UNAVAILABLE, "not allowed");
    FAILS(mpool_lookup("monitor=manual,fallback=yes", &pool), MPOOL_ERR_UNAVAILABLE, "no monitor");
    mpool_options_t options = {.struct_size = sizeof options, .context = &pool};
    FAILS(mpool_create("fallback=yes", &options, &pool), MPOOL_ERR_UNAVAILABLE, "context");
}

TEST(size_limits_only_the_wanted_memory)
{
    start();
    must_alloc(lookup("colour=green,size=1M,fallback=yes"), 8 * MIB);
}

TEST(a_fallback_that_is_excluded_is_named_and_explained_alike)
{
    mpool_t *pool = NULL;
    set_env_param("mpool", "^system");
    start();
    FAILS(mpool_lookup("colour=red,fallback=yes", &pool), MPOOL_ERR_UNAVAILABLE,
          "fallback=yes needs");
    FAILS(mpool_explain("colour=red,fallback=yes", NULL, NULL), MPOOL_ERR_UNAVAILABLE,
          "fallback=yes needs");
}

TEST(a_module_with_empty_slots_gives_clear_errors)
{
    OK(mpool_init());
    set_env_param("mpool_own_depth", "9");
    OK(mpool_component_register(&own));
    mpool_t *pool = new_pool("mpool=own");
    void *block = must_alloc(pool, 100);
    EQUAL(mpool_capabilities(pool), MPOOL_CAN_ALLOC | MPOOL_CAN_CPU_ACCESS);
    GIVES_NULL(mpool_alloc(pool, 5000, 0, 0), MPOOL_ERR_NO_MEMORY, "own gave no reason");
    GIVES_NULL(mpool_realloc(pool, block, 200), MPOOL_ERR_NOT_SUPPORTED, "not support realloc");
    FAILS(mpool_trim(pool), MPOOL_ERR_NOT_SUPPORTED, "trim");
    FAILS(mpool_release_memory(pool, block, 1), MPOOL_ERR_NOT_SUPPORTED, "release_memory");
    FAILS(mpool_destroy(pool, 0), MPOOL_ERR_BUSY, "1 live");
    OK(mpool_free(pool, block));
    OK(mpool_destroy(pool, 0));
    EQUAL(finalizes, 1);
}

TEST(a_bad_component_is_refused)
{
    mpool_component_t bad = own;
    bad.interface_version = 99;
    FAILS(mpool_component_register(&bad), MPOOL_ERR_NOT_SUPPORTED, "interface version 99");
    bad = own;
    bad.name = "Two words";
    FAILS(mpool_component_register(&bad), MPOOL_ERR_INVALID, "a-z");
    bad.name = "system";
    FAILS(mpool_component_register(&bad), MPOOL_ERR_INVALID, "built-in");
    FAILS(mpool_component_register(NULL), MPOOL_ERR_INVALID, "NULL");
    OK(mpool_component_register(&own));
    FAILS(mpool_component_register(&own), MPOOL_ERR_INVALID, "already");
    set_env_param("mpool_own_depth", "deep");
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "mpool_own_depth");
}
