/*
 * Runs each scenario once for each call that can fail in it, first with that call alone failing,
 * then with all from there on. A step that fails must say why, and must work when it is repeated.
 * The driver's own calls are failed in mpool_gpu/pools.c.
 */
#include "../support/harness.h"
#include "../support/ledger.h"
#include "inject.h"

#include <mpool/gpu.h>
#include <mpool/info.h>
#include <mpool/param.h>
#include <mpool/placement.h>
#include <mpool/shadow.h>
#include <mpool/symheap.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#if HAVE_CUDA
#include "../support/driver.h"
#endif
#if HAVE_UCX
#include "../../examples/ucx_peers.h"
#endif

static ledger_t ledger;
static mpool_registrar_t registrar;
static _Alignas(4096) char range[MIB];

static void check_failure(const char *step)
{
    inject_stop();
    REQUIRE_THAT(inject_victim(), "%s failed by itself: %s", step, mpool_last_error());
    mpool_status_t status = mpool_last_status();
    REQUIRE_THAT(status == MPOOL_ERR_NO_MEMORY || status == MPOOL_ERR_UNAVAILABLE ||
                     status == MPOOL_ERR_SYSTEM,
                 "%s, with %s failing, gave status %d: %s", step, inject_victim(), status,
                 mpool_last_error());
    REQUIRE(!strstr(mpool_last_error(), "(null)"));
}

#define GETS(step)                                                                                 \
    do {                                                                                           \
        mpool_set_error(MPOOL_OK, "-");                                                            \
        if ((step))                                                                                \
            break;                                                                                 \
        check_failure(#step);                                                                      \
        REQUIRE_THAT(step, "%s fails again, after %s did: %s", #step, inject_victim(),             \
                     mpool_last_error());                                                          \
    } while (0)
#define DOES(call) GETS((call) == MPOOL_OK)

static void hear(void *base, size_t size, void *arg)
{
    (void)base, (void)size, (void)arg;
}

static void use_blocks(mpool_t *pool)
{
    static const size_t sizes[] = {1, 3000, 70 * KIB, 600 * KIB, 3 * MIB, 100, 100, 20 * KIB};
    bool touchable = mpool_capabilities(pool) & MPOOL_CAN_CPU_ACCESS;
    char *blocks[5 * COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        GETS(blocks[i] = mpool_alloc(pool, sizes[i % COUNT_OF(sizes)], i % 7 ? 0 : 8192, i % 2));
        if (touchable)
            *blocks[i] = (char)i;
    }
    for (int i = 0; i < COUNT_OF(blocks); i += 3) {
        char *resized = NULL;
        GETS(resized = mpool_realloc(pool, blocks[i], sizes[(i + 2) % COUNT_OF(sizes)]));
        blocks[i] = resized;
    }
    EQUAL(stats_of(pool).live_blocks, COUNT_OF(blocks));
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        REQUIRE(!touchable || *blocks[i] == (char)i);
        OK(mpool_free(pool, blocks[i]));
    }
    OK(mpool_trim(pool));
}

static void a_pool(const char *hints)
{
    mpool_t *pool = NULL;
    mpool_t *guest = NULL;
    mpool_attachment_t *attachment = NULL;
    mpool_options_t options = {.struct_size = sizeof options, .size = 10000};
    DOES(mpool_create(hints, NULL, &pool));
    DOES(mpool_on_release(pool, hear, NULL));
    GETS(options.base = mpool_alloc(pool, options.size, 0, 0));
    DOES(mpool_create(NULL, &options, &guest));
    GETS(mpool_alloc(guest, 100, 0, 0));
    OK(mpool_destroy(guest, MPOOL_DESTROY_FORCE));
    DOES(mpool_attach(pool, &registrar, 0, &attachment));
    OK(mpool_free(pool, options.base));
    use_blocks(pool);
    OK(mpool_detach(attachment));
    OK(mpool_destroy(pool, 0));
}

static void ignore_node(const mpool_node_t *node, void *arg)
{
    (void)node, (void)arg;
}

static void ignore_location(const mpool_location_t *location, void *arg)
{
    (void)location, (void)arg;
}

static void shared_pools(const char *hints)
{
    mpool_t *pool = NULL;
    void *block = NULL;
    DOES(mpool_explain(hints, NULL, NULL));
    DOES(mpool_lookup(hints, &pool));
    GETS(block = mpool_alloc(NULL, 100, 0, 0));
    DOES(mpool_list_nodes(ignore_node, NULL));
    DOES(mpool_locate(block, 0, ignore_location, NULL));
    OK(mpool_free(NULL, block));
}

static void audited(const char *hints)
{
    OK(mpool_finalize());
    DOES(mpool_param_set("mpool_base_trace", scratch_path("trace")));
    DOES(mpool_param_set("mpool_base_leak_report", "yes"));
    DOES(mpool_param_set("mpool_base_debugger", "yes"));
    DOES(mpool_init());
    a_pool(hints);
}

static void indices(const char *unused)
{
    (void)unused;
    mpool_shadow_t *shadow = NULL;
    uint64_t index = 0;
    bool in_place = false;
    DOES(mpool_shadow_create(2048, &shadow));
    for (uint64_t i = 0; i < 600; i++) {
        DOES(mpool_shadow_alloc(shadow, 2, 2, &index));
        EQUAL(index, 2 * i);
        if (i % 3 == 0)
            DOES(mpool_shadow_realloc(shadow, 1, index, &index, &in_place));
        if (i % 20 == 0)
            DOES(mpool_shadow_grow(shadow, UINT64_C(1) << i / 20));
    }
    EQUAL(mpool_shadow_destroy(shadow), 600);
}

static void a_cache(const char *hints)
{
    mpool_rcache_t *cache = NULL;
    mpool_t *fake = NULL;
    DOES(mpool_create(hints, NULL, &fake));
    DOES(mpool_on_release(fake, hear, NULL));
    OK(mpool_destroy(fake, 0));
    DOES(mpool_rcache_create(hints, &registrar, &cache));
    for (size_t page = 0; page < 200; page += 2) {
        mpool_region_t *region = NULL;
        DOES(mpool_rcache_get(cache, range + page * 4096, page % 16 ? 1 : 10000, 0, &region));
        mpool_rcache_put(cache, region);
    }
    OK(mpool_rcache_invalidate(cache, range, 50000));
    OK(mpool_rcache_destroy(cache));
}

#if HAVE_UCX
static mpool_status_t barrier(void *unused)
{
    (void)unused;
    return MPOOL_OK;
}

static mpool_status_t allgather(void *unused, const void *mine, void *all, size_t size)
{
    memcpy(all, mine, size);
    return barrier(unused);
}

static mpool_team_t team = {sizeof team, 0, 1, .barrier = barrier, .allgather = allgather};

static void a_symmetric_heap(const char *hints)
{
    mpool_options_t options = {.struct_size = sizeof options, .context = peers_context};
    mpool_symheap_t *heap = NULL;
    void *block = NULL;
    void *key = NULL;
    uint64_t address = 0;
    DOES(mpool_symheap_create(hints, &options, &team, MPOOL_SYMHEAP_CHECK, &heap));
    for (int i = 0; i < 100; i++)
        GETS(block = mpool_symheap_calloc(heap, 10, 10));
    DOES(mpool_symheap_remote(heap, block, 0, &address, &key));
    OK(mpool_symheap_destroy(heap));
}
#endif

#if HAVE_CUDA
static void streams_and_exports(const char *hints)
{
    mpool_t *pool = NULL;
    void *blocks[40];
    void *opened = NULL;
    mpool_gpu_handle_t handle;
    DOES(mpool_create(hints, NULL, &pool));
    for (int i = 0; i < COUNT_OF(blocks); i++)
        GETS(blocks[i] = mpool_gpu_alloc(pool, 1000 * (size_t)(i + 1), 0, i % 2, NULL));
    DOES(mpool_gpu_export(blocks[0], &handle));
    DOES(mpool_gpu_open(&handle, 0, &opened, NULL));
    OK(mpool_gpu_close(opened));
    OK(mpool_gpu_withdraw(&handle));
    for (int i = 0; i < COUNT_OF(blocks); i++)
        DOES(mpool_gpu_free(pool, blocks[i], NULL));
    OK(mpool_destroy(pool, 0));
}
#endif

static const struct {
    const char *name;
    void (*run)(const char *hints);
    const char *hints;
} scenarios[] = {
#define SCENARIO(run, hints)                                                                       \
    {                                                                                              \
#run " " hints, run, hints                                                                 \
    }
    SCENARIO(indices, ""),
    SCENARIO(shared_pools, "mpool=system,size=1G"),
    SCENARIO(a_pool, "mpool=system"),
    SCENARIO(a_pool, "mpool=system,size=2M,fallback=yes"),
    SCENARIO(audited, "mpool=system"),
    SCENARIO(a_pool, "mpool=memkind,type=pmem"),
    SCENARIO(a_cache, "monitor=manual"),
    SCENARIO(a_cache, "monitor=userfaultfd"),
#if HAVE_MEMKIND
    SCENARIO(a_pool, "mpool=memkind,type=hbw"),
#endif
#if HAVE_HWLOC
    SCENARIO(a_pool, "mpool=hwloc,node=0"),
#endif
#if HAVE_UCX
    SCENARIO(a_cache, "monitor=ucm"),
    SCENARIO(a_pool, "mpool=shadow,size=40M"),
    SCENARIO(a_symmetric_heap, "mpool=shadow,size=1M"),
#endif
#if HAVE_CUDA
    SCENARIO(a_pool, "type=cuda:device"),
    SCENARIO(a_pool, "type=cuda:device,fixed=yes,size=40M"),
    SCENARIO(a_pool, "type=cuda:host"),
    SCENARIO(streams_and_exports, "type=cuda:device,shareable=yes"),
#endif
};

static const char *label(int index)
{
    return scenarios[index].name;
}

static holdings_t run_once(int index, long nth, bool lasting)
{
    inject_start(nth, lasting);
    DOES(mpool_init());
    scenarios[index].run(scenarios[index].hints);
    OK(mpool_finalize());
    inject_stop();
    EQUAL(ledger.pins, ledger.unpins);
    EQUAL(inject_holdings().vendor_objects, 0);
#if HAVE_CUDA
    EQUAL(cuda_double->objects + cuda_double->violations, 0);
#endif
    return inject_holdings();
}

static bool is_available(void *index)
{
    const char *hints = scenarios[(intptr_t)index].hints;
    mpool_t *pool = NULL;
    return mpool_init() == MPOOL_OK && mpool_create(hints, NULL, &pool) == MPOOL_OK;
}

static void prepare(int index)
{
#ifdef __SANITIZE_THREAD__
    SKIP("it has one thread, and its many mappings take ThreadSanitizer too long");
#endif
    registrar = ledger_registrar(&ledger);
    setenv("MEMKIND_HBW_NODES", "0", 1);
    setenv("UCX_TLS", "self,sm", 1);
    set_env_param("mpool_memkind_default_dir", scratch_path(""));
    set_env_param("mpool_base_param_files", write_file("params", "mpool_base_verbose = -1\n"));
    if (SANITIZED && strstr(scenarios[index].hints, "monitor=u"))
        SKIP("memory hooks and the sanitizers' interceptors exclude each other");
    capture_stderr();
#if HAVE_CUDA
    setenv("TEST_CUDA_DOUBLE", "1", 1);
    load_driver();
#endif
    int status = 0;
    if (fork() == 0)
        _exit(!is_available((void *)(intptr_t)index));
    if (wait(&status) < 0 || (status && strstr(scenarios[index].hints, "monitor=u")))
        SKIP("this machine does not allow %s", scenarios[index].hints);
#if HAVE_UCX
    if (scenarios[index].run == a_symmetric_heap)
        peers_open(&team);
#endif
}

static void conclude(int index, long faults)
{
    REQUIRE_THAT(faults > 20, "%s has only %ld faults", label(index), faults);
    printf("# %ld faults\n", faults);
    fflush(stdout);
#if HAVE_UCX
    if (scenarios[index].run == a_symmetric_heap)
        peers_close(&team);
#endif
}

#define NO_VICTIM 42

/* A new process for each fault reaches the calls that are made only once. */
TEST_EACH(from_a_cold_start, COUNT_OF(scenarios), label)
{
    prepare(_i);
    long faults = 0;
    for (int status = 0; status == 0; faults += status == 0) {
        if (fork() == 0) {
            run_once(_i, faults / 2 + 1, faults % 2);
            if (!inject_victim())
                _exit(NO_VICTIM);
            run_once(_i, 0, false);
            _exit(0);
        }
        REQUIRE(wait(&status) > 0);
        REQUIRE_THAT(status == 0 || status == NO_VICTIM << 8, "fault %ld ended with status %#x",
                     faults, status);
    }
    conclude(_i, faults);
}

/* The library keeps some records for reuse, but a leak would grow with every repetition. */
TEST_EACH(without_a_leak, COUNT_OF(scenarios), label)
{
    prepare(_i);
    mpool_t *pools[300];
    OK(mpool_init());
    for (int i = 0; i < COUNT_OF(pools); i++) {
        OK(mpool_create("mpool=system", NULL, &pools[i]));
        /* A handle keeps its entries for observers: an audit, a callback and an attachment. */
        for (int entry = 0; entry < 3; entry++)
            OK(mpool_on_release(pools[i], hear, NULL));
    }
    OK(mpool_finalize());
    run_once(_i, 0, false);
    int descriptors = count_entries("/proc/self/fd");
    long faults = 0;
    for (;; faults++) {
        holdings_t before = run_once(_i, faults / 2 + 1, faults % 2);
        if (!inject_victim())
            break;
        for (int repeats = 1;; repeats++) {
            holdings_t after = run_once(_i, faults / 2 + 1, faults % 2);
            if (after.blocks <= before.blocks && after.mapped <= before.mapped)
                break;
            REQUIRE_THAT(repeats < 4,
                         "each failure of call %ld, %s, leaks %ld blocks and %ld bytes",
                         faults / 2 + 1, inject_victim(), after.blocks - before.blocks,
                         after.mapped - before.mapped);
            before = after;
        }
        EQUAL(count_entries("/proc/self/fd"), descriptors);
    }
    conclude(_i, faults);
}
