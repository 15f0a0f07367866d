/* mpool as a component of Open MPI's own mpool framework, which serves MPI_Alloc_mem. */
#include "../bridge_mpi/pools.h"

#include <opal_config.h>

#include <opal/constants.h>
#include <opal/mca/base/mca_base_var.h>
#include <opal/mca/mpool/mpool.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_WARNINGS 10

/* Open MPI 5 has the first, and Open MPI 4 the second. */
#ifdef MCA_MPOOL_BASE_VERSION_3_1_0
#define INTERFACE_VERSION MCA_MPOOL_BASE_VERSION_3_1_0
#else
#define INTERFACE_VERSION MCA_MPOOL_BASE_VERSION_3_0_0
#endif

/* Never freed, since Open MPI frees blocks through it after closing the component. */
typedef struct module {
    mca_mpool_base_module_t base;
    _Atomic(mpool_t *) pool;
    struct module *next;
    char hints[];
} module_t;

MPOOL_API extern mca_mpool_base_component_t mca_mpool_mpool_component;

/* Above the 50 of Open MPI's own default and of its hugepage component. */
static int priority = 60;
static char *default_hints;
static bool abort_on_failure;

static _Atomic(module_t *) modules;
static atomic_bool joined;

/* Open MPI tells nobody, so this is the user's only way to learn where the memory really is. */
static void complain(const char *consequence)
{
    static atomic_ulong failures;
    unsigned long count = ++failures;
    if (abort_on_failure) {
        fprintf(stderr, "mpool[pid %ld]: %s; stopping, as mpool_mpool_abort_on_failure asks\n",
                (long)getpid(), mpool_last_error());
        abort();
    }
    if (count <= MOST_WARNINGS || (count & (count - 1)) == 0)
        fprintf(stderr,
                "mpool[pid %ld]: WARNING %lu: MPI_Alloc_mem is NOT served by mpool: %s. Open MPI "
                "hides this and %s; set mpool_mpool_abort_on_failure=1 to stop instead\n",
                (long)getpid(), count, mpool_last_error(), consequence);
}

static void *module_alloc(mca_mpool_base_module_t *base, size_t size, size_t align, uint32_t flags)
{
    (void)flags;
    mpool_t *pool = ((module_t *)base)->pool;
    void *block = mpool_alloc(pool, size, mpool_bridge_alignment(pool, size, align), 0);
    if (!block && size)
        complain("uses malloc");
    return block;
}

static void *module_realloc(mca_mpool_base_module_t *base, void *block, size_t size)
{
    return mpool_realloc(((module_t *)base)->pool, block, size);
}

static void module_free(mca_mpool_base_module_t *base, void *block)
{
    (void)base;
    if (mpool_free(NULL, block) != MPOOL_OK)
        fprintf(stderr, "mpool: MPI_Free_mem failed: %s\n", mpool_last_error());
}

static module_t *find_module(const char *hints)
{
    module_t *module = modules;
    while (module && strcmp(module->hints, hints) != 0)
        module = module->next;
    return module;
}

/* Threads may race here. Two modules for the same hints do no harm. */
static mpool_status_t open_module(const char *hints, module_t **opened)
{
    mpool_status_t status = MPOOL_OK;
    if (!joined && (status = mpool_init()) == MPOOL_OK && atomic_exchange(&joined, true))
        mpool_finalize();
    mpool_t *pool = NULL;
    if (status != MPOOL_OK || (status = mpool_bridge_pool_for(hints, &pool)) != MPOOL_OK)
        return status;
    module_t *module = find_module(hints);
    if (!module) {
        if (!(module = calloc(1, sizeof *module + strlen(hints) + 1)))
            return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY, "the process has no memory left");
        module->base = (mca_mpool_base_module_t){.mpool_component = &mca_mpool_mpool_component,
                                                 .mpool_alloc = module_alloc,
                                                 .mpool_realloc = module_realloc,
                                                 .mpool_free = module_free,
                                                 .flags = MCA_MPOOL_FLAGS_MPI_ALLOC_MEM};
        stpcpy(module->hints, hints);
        module->next = modules;
        while (!atomic_compare_exchange_weak(&modules, &module->next, module))
            continue;
    }
    module->pool = pool;
    *opened = module;
    return MPOOL_OK;
}

/* Open MPI asks on every allocation. */
static int query(const char *hints, int *priority_out, mca_mpool_base_module_t **module_out)
{
    if (!hints || !*hints)
        hints = default_hints ? default_hints : "";
    module_t *module = find_module(hints);
    if (!module || !module->pool) {
        mpool_status_t status = open_module(hints, &module);
        if (status != MPOOL_OK) {
            complain("uses another component, or malloc");
            return OPAL_ERR_NOT_AVAILABLE;
        }
    }
    if (priority_out)
        *priority_out = priority;
    if (module_out)
        *module_out = &module->base;
    return OPAL_SUCCESS;
}

static int close_component(void)
{
    for (module_t *module = modules; module; module = module->next)
        module->pool = NULL;
    if (atomic_exchange(&joined, false))
        mpool_finalize();
    return OPAL_SUCCESS;
}

static void declare(const char *name, const char *help, mca_base_var_type_t type, void *storage)
{
    mca_base_component_var_register(&mca_mpool_mpool_component.mpool_version, name, help, type,
                                    NULL, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_READONLY,
                                    storage);
}

static int declare_params(void)
{
    default_hints = NULL;
    declare("priority", "mpool serves MPI_Alloc_mem if this is above 50", MCA_BASE_VAR_TYPE_INT,
            &priority);
    declare("hints", "The hints for calls without the info key mpool_hints, such as type=hbw",
            MCA_BASE_VAR_TYPE_STRING, &default_hints);
    declare("abort_on_failure", "Stop the job, where Open MPI would go on with malloc",
            MCA_BASE_VAR_TYPE_BOOL, &abort_on_failure);
    return OPAL_SUCCESS;
}

mca_mpool_base_component_t mca_mpool_mpool_component = {
    .mpool_version = {INTERFACE_VERSION, .mca_component_name = "mpool",
                      MCA_BASE_MAKE_VERSION(component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                                            OPAL_RELEASE_VERSION),
                      .mca_close_component = close_component,
                      .mca_register_component_params = declare_params},
    .mpool_query = query};
