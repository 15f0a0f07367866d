/* Calls that are wrong in themselves, and components that break the rules. */
#include "../support/harness.h"
#include "../support/ledger.h"

#include <mpool/heap.h>
#include <mpool/info.h>
#include <mpool/placement.h>
#include <mpool/shadow.h>
#include <mpool/symheap.h>
#include <sys/mman.h>

static ledger_t ledger;
static _Alignas(4096) char arena[MIB];

static void hear(void *base, size_t size, void *arg)
{
    (void)base, (void)size, (void)arg;
}

static void ignore_param(const mpool_param_info_t *param, void *arg)
{
    (void)param, (void)arg;
}

static void ignore_location(const mpool_location_t *location, void *arg)
{
    (void)location, (void)arg;
}

TEST(before_init_every_call_says_so)
{
    mpool_registrar_t registrar = ledger_registrar(&ledger);
    mpool_rcache_t *cache = NULL;
    mpool_attachment_t *attachment = NULL;
    mpool_param_info_t param = {.struct_size = sizeof param};
    mpool_stats_t stats = {.struct_size = sizeof stats};
    mpool_ucx_memory_t memory = {.struct_size = sizeof memory};
#define TOO_EARLY(call) FAILS(call, MPOOL_ERR_STATE, "call mpool_init first")
    TOO_EARLY(mpool_trim(NULL));
    TOO_EARLY(mpool_get_stats(NULL, &stats));
    TOO_EARLY(mpool_off_release(NULL, hear, NULL));
    TOO_EARLY(mpool_param_get("mpool", &param));
    TOO_EARLY(mpool_list_params(ignore_param, NULL));
    TOO_EARLY(mpool_explain(NULL, NULL, NULL));
    TOO_EARLY(mpool_rcache_create(NULL, &registrar, &cache));
    TOO_EARLY(mpool_attach(NULL, &registrar, 0, &attachment));
    TOO_EARLY(mpool_watch(NULL, arena, 1));
    TOO_EARLY(mpool_ucx_memory(NULL, &memory));
}

TEST(null_arguments_are_refused)
{
    mpool_t *pool = new_pool(NULL);
    mpool_registrar_t registrar = ledger_registrar(&ledger);
    mpool_symheap_t *heap = NULL;
    mpool_shadow_t *shadow = NULL;
    void *key = NULL;
    bool in_place = false;
    uint64_t index = 0;
#define INVALID(call, part) FAILS(call, MPOOL_ERR_INVALID, part)
    INVALID(mpool_create(NULL, NULL, NULL), "NULL");
    INVALID(mpool_destroy(NULL, 0), "needs a pool");
    INVALID(mpool_destroy(pool, 8), "known flags");
    INVALID(mpool_on_release(pool, NULL, NULL), "callback");
    INVALID(mpool_param_set("", "1"), "name");
    INVALID(mpool_param_get(NULL, NULL), "name");
    INVALID(mpool_list_params(NULL, NULL), "callback");
    INVALID(mpool_list_hints(NULL, NULL), "callback");
    INVALID(mpool_claim(NULL, NULL, arena, 1), "pool");
    INVALID(mpool_heap_create(NULL, NULL, NULL), "`create`");
    INVALID(mpool_heap_over_range(NULL, NULL), "`create`");
    INVALID(mpool_rcache_create(NULL, &registrar, NULL), "NULL");
    INVALID(mpool_rcache_destroy(NULL), "NULL");
    INVALID(mpool_rcache_invalidate(NULL, arena, 1), "NULL");
    INVALID(mpool_rcache_get_stats(NULL, NULL), "NULL");
    INVALID(mpool_attach(pool, &registrar, 0, NULL), "NULL");
    INVALID(mpool_detach(NULL), "NULL");
    INVALID(mpool_attachment_key(NULL, arena, &key), "NULL");
    INVALID(mpool_symheap_create(NULL, NULL, &(mpool_team_t){.struct_size = sizeof(mpool_team_t)},
                                 0, &heap),
            "a team needs");
    INVALID(mpool_symheap_destroy(NULL), "NULL");
    INVALID(mpool_symheap_free(NULL, arena), "NULL");
    INVALID(mpool_symheap_pointer(NULL, arena, 0, &key), "NULL");
    INVALID(mpool_shadow_create(1, NULL), "NULL");
    INVALID(mpool_shadow_realloc(NULL, 1, 0, &index, &in_place), "NULL");
    INVALID(mpool_shadow_free(NULL, 0), "NULL");
    INVALID(mpool_shadow_grow(NULL, 1), "NULL");
    OK(mpool_shadow_create(10, &shadow));
    INVALID(mpool_shadow_grow(shadow, 0), "at least 1");
    INVALID(mpool_shadow_walk(shadow, NULL, NULL), "NULL");
    FAILS(mpool_shadow_realloc(shadow, 1, 3, &index, &in_place), MPOOL_ERR_BAD_POINTER, "index 3");
    mpool_shadow_destroy(shadow);
    FAILS(mpool_unclaim(pool, arena), MPOOL_ERR_BAD_POINTER, "no claim");
    OK(mpool_destroy(pool, 0));
    INVALID(mpool_destroy(pool, 0), "has been destroyed");
    INVALID(mpool_release_memory(pool, arena, 1), "has been destroyed");
}

TEST(options_that_do_not_suit_are_named)
{
    mpool_t *pool = NULL;
    OK(mpool_init());
    mpool_options_t range = {sizeof range, arena, .size = 4096};
    FAILS(mpool_create("mpool=fake", &range, &pool), MPOOL_ERR_UNAVAILABLE, "caller's range");
    FAILS(mpool_create("page_size=4K", &range, &pool), MPOOL_ERR_UNAVAILABLE, "page size of a");
    FAILS(mpool_create("mpool=shadow,address=4096", &range, &pool), MPOOL_ERR_UNAVAILABLE,
          "not both");
    FAILS(mpool_create("mpool=system", &(mpool_options_t){sizeof range, .context = arena}, &pool),
          MPOOL_ERR_UNAVAILABLE, "no use for");
    FAILS(mpool_create("size=100", NULL, &pool), MPOOL_ERR_BAD_HINT, "give at least");
    FAILS(mpool_create("dir=/tmp,type=hbw,mpool=memkind", NULL, &pool), MPOOL_ERR_UNAVAILABLE,
          "for type=pmem");
    FAILS(mpool_create("'size=1M", NULL, &pool), MPOOL_ERR_BAD_HINT, "quote");
    range.size = 15;
    INVALID(mpool_create(NULL, &range, &pool), "larger range");
    range = (mpool_options_t){sizeof range, (void *)(UINTPTR_MAX / 2), .size = 4096};
    INVALID(mpool_create(NULL, &range, &pool), "user addresses");
    char many[600] = "";
    for (int i = 0; i < 33; i++)
        stpcpy(many + strlen(many), "size=1M,");
    FAILS(mpool_create(many, NULL, &pool), MPOOL_ERR_BAD_HINT, "limit of 32");
}

static mpool_source_t source;

static mpool_status_t map_misaligned(void *arg, mpool_segment_t *segment)
{
    segment->base = (char *)arg + 1;
    return MPOOL_OK;
}

static mpool_status_t map_sealed(void *arg, mpool_segment_t *segment)
{
    (void)arg;
    segment->base = mmap(NULL, segment->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return MPOOL_OK;
}

static void unmap(void *unmaps, const mpool_segment_t *segment)
{
    (void)segment;
    ++*(char *)unmaps;
}

static mpool_status_t create_heap(const mpool_request_t *request, mpool_module_t **module)
{
    return mpool_heap_create(request, &source, module);
}

TEST(a_source_that_breaks_the_rules_is_named)
{
    static const mpool_component_t odd = {MPOOL_COMPONENT("odd", "", 1), .create = create_heap};
    mpool_t *pool = NULL;
    OK(mpool_component_register(&odd));
    OK(mpool_init());
    source = (mpool_source_t){sizeof source, arena, .granularity = 100, .map = map_misaligned,
                              .unmap = unmap};
    INVALID(mpool_create("mpool=odd", NULL, &pool), "power of two");
    source.granularity = 0;
    source.default_align = 3;
    INVALID(mpool_create("mpool=odd", NULL, &pool), "default_align 3");
    source.default_align = 0;
    GIVES_NULL(mpool_alloc(new_pool("mpool=odd"), 1, 0, 0), MPOOL_ERR_SYSTEM, "must be aligned");
    EQUAL(arena[0], 1);

    source.map = map_sealed;
    void *block = must_alloc(pool = new_pool("mpool=odd"), 16);
    GIVES_NULL(mpool_alloc(pool, 16, 0, MPOOL_ALLOC_ZERO), MPOOL_ERR_NOT_SUPPORTED,
               "no way to zero");
    GIVES_NULL(mpool_realloc(pool, block, 5000), MPOOL_ERR_NOT_SUPPORTED, "no way to copy");
    FAILS(mpool_locate(block, 0, ignore_location, NULL), MPOOL_ERR_NOT_SUPPORTED,
          "not host memory");
    GIVES_NULL(mpool_realloc(pool, block, SIZE_MAX), MPOOL_ERR_NOT_SUPPORTED, "no way to copy");
    EQUAL(stats_of(pool).live_blocks, 1);
}

/* An allocator of its own, with no `resize`, `inspect`, `lend` or `stats`. */
static mpool_status_t own_alloc(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                                void **block)
{
    static size_t used;
    (void)module, (void)align, (void)flags;
    if (size > 4096)
        return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY, "too large");
    *block = arena + 4096 * used++;
    return MPOOL_OK;
}

static mpool_status_t own_realloc(mpool_module_t *module, void *block, size_t size, void **resized)
{
    (void)block;
    return own_alloc(module, size, 0, 0, resized);
}

static mpool_status_t create_own(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t own = {sizeof own, .alloc = own_alloc, .realloc = own_realloc};
    *module = &own;
    return mpool_claim(mpool_request_pool(request), &own, arena, sizeof arena);
}

TEST(a_module_of_its_own_is_listed_for_leaks_and_lends_nothing)
{
    static const mpool_component_t own = {MPOOL_COMPONENT("own", "", 1), .create = create_own};
    OK(mpool_component_register(&own));
    set_env_param("mpool_base_leak_report", "yes");
    mpool_t *pool = new_pool("mpool=own");
    mpool_t *guest = NULL;
    void *block = mpool_realloc(pool, must_alloc(pool, 100), 200);
    GIVES_NULL(mpool_realloc(pool, block, 5000), MPOOL_ERR_NO_MEMORY, "too large");
    FAILS(mpool_free(pool, block), MPOOL_ERR_NOT_SUPPORTED, "does not support free");
    FAILS(
        mpool_create(NULL, &(mpool_options_t){sizeof(mpool_options_t), block, .size = 100}, &guest),
        MPOOL_ERR_NOT_SUPPORTED, "can't lend");
    capture_stderr();
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    const char *report = captured_stderr();
    CONTAINS(report, "leaked 1 blocks");
    CONTAINS(report, "1 x 200 bytes");
}

static int barriers_left;

static mpool_status_t barrier(void *unused)
{
    (void)unused;
    return barriers_left-- == 0 ? MPOOL_ERR_SYSTEM : MPOOL_OK;
}

static mpool_status_t allgather(void *unused, const void *mine, void *all, size_t size)
{
    (void)unused;
    memcpy(all, mine, size);
    return MPOOL_OK;
}

TEST(a_symmetric_heap_survives_misuse_and_a_failed_barrier)
{
    mpool_team_t team = {sizeof team, 0, 1, .barrier = barrier, .allgather = allgather};
    mpool_options_t range = {sizeof range, arena, .size = 10000};
    mpool_symheap_t *heap = NULL;
    void *key = NULL;
    uint64_t address = 0;
    barriers_left = -1;
    OK(mpool_init());
    INVALID(mpool_symheap_create("mpool=system", &range, &team, 2, &heap), "unknown flags");
    FAILS(mpool_symheap_create("mpool=system", NULL, &team, 0, &heap), MPOOL_ERR_NOT_SUPPORTED,
          "not one range");
    OK(mpool_symheap_create("mpool=system", &range, &team, 0, &heap));
    void *block = mpool_symheap_realloc(heap, NULL, 100);
    FAILS(mpool_symheap_remote(heap, block, 0, &address, &key), MPOOL_ERR_NOT_SUPPORTED, "no keys");
    FAILS(mpool_symheap_remote(heap, &key, 0, &address, &key), MPOOL_ERR_BAD_POINTER, "not in the");
    FAILS(mpool_symheap_free(heap, &key), MPOOL_ERR_BAD_POINTER, "no live block");
#define BARRIER_FAILS(check, call) (barriers_left = 0, check(call, MPOOL_ERR_SYSTEM, "barrier"))
    BARRIER_FAILS(GIVES_NULL, mpool_symheap_malloc(heap, 100));
    BARRIER_FAILS(GIVES_NULL, mpool_symheap_realloc(heap, block, 200));
    BARRIER_FAILS(FAILS, mpool_symheap_free(heap, block));
    BARRIER_FAILS(FAILS, mpool_symheap_destroy(heap));
    EQUAL(stats_of(mpool_symheap_pool(heap)).live_blocks, 1);
    REQUIRE(!mpool_symheap_realloc(heap, block, 0) && mpool_usable_size(block) == 0);
    OK(mpool_symheap_destroy(heap));
}

TEST(a_fake_pool_has_nothing_to_register_and_others_watch_nothing)
{
    mpool_registrar_t registrar = ledger_registrar(&ledger);
    mpool_attachment_t *attachment = NULL;
    mpool_t *fake = new_pool("monitor=manual");
    FAILS(mpool_attach(fake, &registrar, 0, &attachment), MPOOL_ERR_NOT_SUPPORTED, "no memory");
    FAILS(mpool_watch(NULL, arena, 1), MPOOL_ERR_NOT_SUPPORTED, "use mpool=fake");
    FAILS(mpool_watch(fake, arena, SIZE_MAX), MPOOL_ERR_NOT_SUPPORTED, "can't watch");
}
