/* No lock is held while a component, a callback or a registrar runs, and no call is cancelled. */
#include "../support/harness.h"

#include <mpool/heap.h>
#include <mpool/info.h>
#include <mpool/placement.h>
#include <mpool/rcache.h>
#include <pthread.h>
#include <sys/mman.h>

static const char *place; /* where the foreign code waits for another thread */
static atomic_int visits;
static mpool_t *subject;

static mpool_status_t pin_quietly(void *arg, void *base, size_t size, unsigned access, void **key)
{
    (void)arg, (void)size, (void)access;
    *key = base;
    return MPOOL_OK;
}

static void unpin_quietly(void *arg, void *base, size_t size, void *key)
{
    (void)arg, (void)base, (void)size, (void)key;
}

static bool is_child(void *unused)
{
    (void)unused;
    return true;
}

/* Between them, these calls and the fork take every lock. */
static void *use_everything(void *unused)
{
    mpool_t *pool = new_pool("mpool=system");
    mpool_attachment_t *attachment = NULL;
    OK(mpool_attach(
        pool, &(mpool_registrar_t){sizeof(mpool_registrar_t), pin_quietly, unpin_quietly, &pool}, 0,
        &attachment));
    OK(mpool_free(pool, must_alloc(pool, 100)));
    OK(mpool_detach(attachment));
    OK(mpool_destroy(pool, 0));
    if (subject)
        stats_of(subject);
    if (!SANITIZED)
        require_in_child(is_child, NULL);
    OK(mpool_finalize());
    return unused;
}

static void visit(const char *here)
{
    if (strcmp(place, here) != 0 || visits++ > 0)
        return;
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, use_everything, NULL), 0);
    pthread_join(thread, NULL);
}

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    (void)arg;
    visit("map");
    segment->base =
        mmap(NULL, segment->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return MPOOL_OK;
}

static void unmap(void *arg, const mpool_segment_t *segment)
{
    (void)arg;
    visit("unmap");
    munmap(segment->base, segment->size);
}

static void discard(void *arg, void *base, size_t size)
{
    (void)arg, (void)base, (void)size;
    visit("discard");
}

static void stats(mpool_module_t *module, mpool_stats_t *figures)
{
    mpool_t *asked = subject;
    subject = strcmp(place, "stats") == 0 ? NULL : asked;
    visit("stats");
    module->inner->stats(module->inner, figures);
}

static mpool_status_t lend(mpool_module_t *module, void *base, size_t size, bool lent, void **block)
{
    visit(lent ? "lend" : "return");
    return module->inner->lend(module->inner, base, size, lent, block);
}

static mpool_status_t query(const mpool_request_t *request)
{
    (void)request;
    visit("query");
    return MPOOL_OK;
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t wrapper = {sizeof wrapper, .stats = stats, .lend = lend};
    visit("create");
    *module = &wrapper;
    mpool_source_t source = {sizeof source, .capabilities = MPOOL_CAN_CPU_ACCESS | MPOOL_CAN_FORK,
                             .map = map, .unmap = unmap, .discard = discard};
    return mpool_heap_create(request, &source, &wrapper.inner);
}

static mpool_status_t pin(void *arg, void *base, size_t size, unsigned access, void **key)
{
    visit("pin");
    return pin_quietly(arg, base, size, access, key);
}

static void unpin(void *arg, void *base, size_t size, void *key)
{
    (void)arg, (void)base, (void)size, (void)key;
    visit("unpin");
}

static void on_param(const mpool_param_info_t *param, void *arg)
{
    (void)param, (void)arg;
    visit("list_params");
}

static void on_hint(const mpool_hint_info_t *hint, void *arg)
{
    (void)hint, (void)arg;
    visit("list_hints");
}

static void on_verdict(const mpool_verdict_t *verdict, void *arg)
{
    (void)verdict, (void)arg;
    visit("explain");
}

static const char *const places[] = {"query",       "create",     "map",    "discard", "unmap",
                                     "stats",       "lend",       "return", "pin",     "unpin",
                                     "list_params", "list_hints", "explain"};

static const char *place_label(int index)
{
    return places[index];
}

TEST_EACH(another_thread_gets_on_during, COUNT_OF(places), place_label)
{
    static const mpool_component_t slow = {MPOOL_COMPONENT("slow", "", -1), .query = query,
                                           .create = create};
    place = places[_i];
    OK(mpool_component_register(&slow));
    mpool_t *pool = subject = new_pool("mpool=slow");
    mpool_options_t options = {sizeof options, must_alloc(pool, 8 * KIB), .size = 8 * KIB};
    OK(mpool_free(pool, must_alloc(pool, 256 * KIB)));
    OK(mpool_trim(pool));
    mpool_t *guest = NULL;
    OK(mpool_create(NULL, &options, &guest));
    OK(mpool_destroy(guest, 0));
    mpool_attachment_t *attachment = NULL;
    OK(mpool_attach(pool, &(mpool_registrar_t){sizeof(mpool_registrar_t), pin, unpin, NULL}, 0,
                    &attachment));
    OK(mpool_detach(attachment));
    subject = NULL;
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    OK(mpool_list_params(on_param, NULL));
    OK(mpool_list_hints(on_hint, NULL));
    OK(mpool_explain("", on_verdict, NULL));
    REQUIRE(visits > 0);
}

static void *look_up(void *found)
{
    OK(mpool_lookup("size=3M", found));
    return NULL;
}

TEST(threads_that_race_for_a_shared_pool_get_the_same_one)
{
    OK(mpool_init());
    pthread_t threads[8];
    mpool_t *found[COUNT_OF(threads)];
    for (int i = 0; i < COUNT_OF(threads); i++)
        EQUAL(pthread_create(&threads[i], NULL, look_up, &found[i]), 0);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        REQUIRE(found[i] == found[0]);
    }
}

static void reach_a_cancellation_point(void *base, size_t size, void *arg)
{
    (void)base, (void)size, (void)arg;
    pthread_testcancel();
}

static void ignore_node(const mpool_node_t *node, void *arg)
{
    (void)node, (void)arg;
}

static const char *const kinds[] = {"mpool=system,page_size=thp", "type=pmem,size=64M",
                                    "mpool=hwloc,node=0",         "mpool=memkind",
                                    "size=1M,fallback=yes",       "mpool=shadow,size=8M"};
static const char *kind_label(int index)
{
    return kinds[index];
}

static atomic_bool finished;

static void *work_while_cancelled(void *hints)
{
    mpool_t *pool = NULL;
    pthread_cancel(pthread_self());
    OK(mpool_init());
    if (mpool_create(hints, NULL, &pool) == MPOOL_OK) {
        OK(mpool_on_release(pool, reach_a_cancellation_point, NULL));
        for (int i = 0; i < 100000; i++)
            OK(mpool_free(pool, must_alloc(pool, i ? 64 : 3 * MIB)));
        OK(mpool_trim(pool));
        OK(mpool_destroy(pool, 0));
    }
    OK(mpool_list_nodes(ignore_node, NULL));
    OK(mpool_finalize());
    finished = true;
    pthread_testcancel();
    return NULL;
}

TEST_EACH(a_pending_cancellation_waits_for_the_calls_to_return, COUNT_OF(kinds), kind_label)
{
    setenv("UCX_TLS", "self,sm", 1);
    set_env_param("mpool_memkind_default_dir", scratch_path(""));
    set_env_param("mpool_base_trace", scratch_path("trace"));
    set_env_param("mpool_base_report", "yes");
    capture_stderr();
    pthread_t thread;
    void *result = NULL;
    EQUAL(pthread_create(&thread, NULL, work_while_cancelled, (void *)kinds[_i]), 0);
    pthread_join(thread, &result);
    REQUIRE(finished && result == PTHREAD_CANCELED);
    OK(mpool_init());
    if (mpool_explain(kinds[_i], NULL, NULL) == MPOOL_ERR_UNAVAILABLE)
        SKIP("%s", mpool_last_error());
    must_alloc(new_pool(kinds[_i]), 4 * MIB);
}

static int depth, deepest;
static mpool_status_t innermost_status;

static void release_again(void *base, size_t size, void *way)
{
    deepest = ++depth > deepest ? depth : deepest;
    mpool_status_t status = MPOOL_OK;
    if (strcmp(way, "release_memory") == 0)
        status = mpool_release_memory(subject, base, size);
    else if (strcmp(way, "the process") == 0)
        status = mpool_release_memory(NULL, base, size);
    else if ((status = mpool_free(subject, must_alloc(subject, 5 * MIB))) == MPOOL_OK &&
             strcmp(way, "trim") == 0)
        status = mpool_trim(subject);
    if (depth-- == deepest)
        innermost_status = status;
}

TEST(a_callback_that_releases_again_is_stopped)
{
    static const struct {
        const char *hints, *way;
        int depth;
        mpool_status_t status;
    } ways[] = {{"mpool=system", "release_memory", 8, MPOOL_ERR_BUSY},
                {"thread_cache=0", "trim", 8, MPOOL_ERR_BUSY},
                {"thread_cache=0,idle_keep=0", "free", 8, MPOOL_OK},
                {"mpool=fake,monitor=manual", "the process", 16, MPOOL_OK}};
    set_env_param("mpool_base_debugger", "no");
    capture_stderr();
    for (int i = 0; i < COUNT_OF(ways); i++) {
        deepest = 0;
        subject = new_pool(ways[i].hints);
        OK(mpool_on_release(subject, release_again, (void *)ways[i].way));
        OK(mpool_release_memory(subject, &depth, sizeof depth));
        EQUAL(deepest, ways[i].depth);
        EQUAL(innermost_status, ways[i].status);
        OK(mpool_off_release(subject, release_again, (void *)ways[i].way));
        OK(mpool_destroy(subject, 0));
    }
    CONTAINS(captured_stderr(), "nest 16 deep");
}
