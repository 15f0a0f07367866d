#include "backends.h"

#include "sealed.h"

#include <mpool/info.h>
#include <sys/mman.h>

#if HAVE_CUDA
#include "driver.h"
#endif

typedef struct {
    const char *component, *hints;
    size_t default_align;
    enum {
        USUAL,
        OPTIONAL, /* not every machine has it */
        DEVICE,   /* only the double lets the CPU see it */
        RANGE
    } kind;
    bool audited; /* traced, with a ledger, and under ASan with red zones */
} backend_t;

static const backend_t backends[] = {
    {"system", "", 16, USUAL, false},
    {"system", "thread_cache=0", 16, USUAL, false},
    {"system", "page_size=thp", 16, OPTIONAL, false},
    {"system", "range", 16, RANGE, false},
    {"system", "", 16, USUAL, true},
    {"system", "range", 16, RANGE, true},
    {"sealed", "", 16, USUAL, false},
    {"sealed", "", 16, USUAL, true},
#if HAVE_MEMKIND
    {"memkind", "", 4096, USUAL, false},
    {"memkind", "type=hbw", 4096, USUAL, false},
    {"memkind", "type=pmem", 4096, USUAL, false},
    {"memkind", "type=pmem,usage=conservative", 4096, USUAL, false},
    {"memkind", "kind=regular", 4096, OPTIONAL, false},
    {"memkind", "kind=interleave", 4096, OPTIONAL, false},
    {"memkind", "kind=hbw_all", 4096, OPTIONAL, false},
    {"memkind", "kind=hbw_preferred", 4096, OPTIONAL, false},
    {"memkind", "kind=hbw_interleave", 4096, OPTIONAL, false},
    {"memkind", "kind=dax_kmem", 4096, OPTIONAL, false},
    {"memkind", "kind=dax_kmem_all", 4096, OPTIONAL, false},
    {"memkind", "kind=dax_kmem_preferred", 4096, OPTIONAL, false},
    {"memkind", "kind=dax_kmem_interleave", 4096, OPTIONAL, false},
    {"memkind", "kind=highest_capacity", 4096, OPTIONAL, false},
    {"memkind", "kind=highest_capacity_preferred", 4096, OPTIONAL, false},
    {"memkind", "kind=highest_capacity_local", 4096, OPTIONAL, false},
    {"memkind", "kind=highest_capacity_local_preferred", 4096, OPTIONAL, false},
#endif
#if HAVE_CUDA
    {"gpu", "", 256, DEVICE, false},
    {"gpu", "", 256, DEVICE, true},
    {"gpu", "shareable=yes", 256, DEVICE, false},
    {"gpu", "fixed=yes", 256, DEVICE, false},
    {"gpu", "type=cuda:managed", 256, USUAL, false},
    {"gpu", "type=cuda:host", 256, USUAL, false},
#endif
#if HAVE_UCX
    {"shadow", "", 16, USUAL, false},
    {"shadow", "", 16, USUAL, true},
#endif
#if HAVE_HWLOC
    {"hwloc", "", 16, USUAL, false},
    {"hwloc", "type=highest_capacity,policy=interleave_all", 16, USUAL, false},
#endif
};

static const backend_t *backend;
static size_t backend_limit;

int backend_count(void)
{
    return COUNT_OF(backends);
}

const char *backend_label(int index)
{
    static char label[128];
    snprintf(label, sizeof label, "%s %s%s", backends[index].component, backends[index].hints,
             backends[index].audited ? " audited" : "");
    return label;
}

bool backend_has_red_zones(int index)
{
    return SANITIZED && backends[index].audited && backends[index].kind == USUAL &&
           strcmp(backends[index].component, "system") == 0;
}

mpool_t *another_pool(void)
{
    mpool_options_t options = {.struct_size = sizeof options};
    if (backend->kind == RANGE) {
        char *range = mmap(NULL, backend_limit + 4096, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        options.base = range + 16;
        options.size = backend_limit;
    }
    mpool_t *pool = NULL;
    OK(mpool_create(NULL, &options, &pool));
    ck_assert_str_eq(mpool_component_name(pool), backend->component);
    return pool;
}

mpool_t *open_backend(int index, size_t limit)
{
    backend = &backends[index];
    backend_limit = limit;
    char hints[512];
    snprintf(hints, sizeof hints, "%s,size=%zu", backend->kind == RANGE ? "" : backend->hints,
             limit);
    set_env_param("mpool", backend->component);
    set_env_param("mpool_base_default_hints", hints);
    set_env_param("mpool_memkind_default_dir", scratch_path(""));
    if (backend->audited) {
        set_env_param("mpool_base_trace", scratch_path("trace"));
        set_env_param("mpool_base_leak_report", "yes");
        set_env_param("mpool_base_debugger", "yes");
        capture_stderr();
    }
    setenv("UCX_TLS", "self,sm", 1);
    if (SANITIZED)
        setenv("UCX_MEM_EVENTS", "no", 1);
    setenv("MEMKIND_HBW_NODES", "0", 0);
    setenv("MEMKIND_DAX_KMEM_NODES", "0", 0);
#if HAVE_CUDA
    if (backend->kind == DEVICE)
        setenv("TEST_CUDA_DOUBLE", "1", 1);
    if (strcmp(backend->component, "gpu") == 0)
        load_driver();
#endif
    OK(mpool_component_register(&sealed_component));
    OK(mpool_init());
    if (backend->kind == OPTIONAL && mpool_explain(NULL, NULL, NULL) == MPOOL_ERR_UNAVAILABLE)
        SKIP("%s", mpool_last_error());
    return another_pool();
}

size_t backend_default_align(void)
{
    return strcmp(backend->component, "memkind") == 0 ? PAGE_BYTES : backend->default_align;
}

bool backend_is_fixed(void)
{
    return backend->kind == RANGE || strstr(backend->hints, "fixed") ||
           strcmp(backend->component, "shadow") == 0;
}

unsigned char *contents(const void *block)
{
#if HAVE_CUDA
    if (backend->kind == DEVICE)
        return DOUBLE_VIEW(block);
#endif
    return strcmp(backend->component, "sealed") == 0 ? sealed_view(block) : (void *)block;
}
