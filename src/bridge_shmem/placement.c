#include "placement.h"

#include "../bridge_mpi/pools.h"
#include "config.h"

#include <dlfcn.h>
#include <mpool/placement.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if HAVE_UCX
#include <ucp/api/ucp.h>
#endif

static mpool_t *pool;              /* NULL where the heap stays as OpenSHMEM makes it */
static atomic_size_t awaited_size; /* of the heap, while OpenSHMEM starts */

/* A pool like the default one, without the `size` that means the heap's own. */
static mpool_status_t create_pool(const mpool_t *defaults)
{
    const char *all = mpool_pool_hints(defaults);
    const char *size = mpool_bridge_hint(defaults, "size");
    const char *rest = size ? size + strcspn(size, ",") : "";
    int before = (int)(size ? (size_t)(size - all) - strlen("size=") : strlen(all));
    char hints[8400];
    snprintf(hints, sizeof hints, "%.*s%s%s", before, all, rest + (*rest == ','),
             mpool_bridge_hint(defaults, "fallback") ? "" : ",fallback=no");
    return mpool_create(hints, NULL, &pool);
}

static void destroy_pool(void)
{
    if (pool)
        mpool_destroy(pool, MPOOL_DESTROY_FORCE);
    pool = NULL;
}

/* Memory that the heap's pages can't become is no error if the hints name a second tier. */
static mpool_status_t excuse(mpool_status_t status)
{
    if (status != MPOOL_ERR_NOT_SUPPORTED && status != MPOOL_ERR_BUSY)
        return status;
    if (!mpool_bridge_hint(pool, "fallback"))
        return MPOOL_FAIL(status,
                          "OpenSHMEM maps its own heap, so choose memory that pages can move to, "
                          "or add fallback=yes: %s",
                          mpool_last_error());
    mpool_bridge_warn("the symmetric heap stays in OpenSHMEM's own memory, as fallback= allows: %s",
                      mpool_last_error());
    destroy_pool();
    return MPOOL_OK;
}

/* UCX takes reserved huge pages wherever it finds some, and those can't be placed. */
static void keep_ucx_from_reserved_pages(void)
{
    setenv("UCX_MM_HUGETLB_MODE", "no", 0);
    setenv("UCX_ALLOC_PRIO", "md:sysv,md:posix,thp,md:*,mmap,heap", 0);
}

mpool_status_t mpool_shmem_plan_placement(size_t size)
{
    mpool_t *defaults = NULL;
    mpool_status_t status = mpool_lookup(NULL, &defaults);
    if (status == MPOOL_OK)
        status = create_pool(defaults);
    if (status == MPOOL_OK)
        status = excuse(mpool_place_ahead(pool, size, NULL, NULL));
    if (pool && mpool_bridge_is_plain(pool))
        destroy_pool();
    awaited_size = pool && status == MPOOL_OK ? size : 0;
    if (awaited_size)
        keep_ucx_from_reserved_pages();
    return status;
}

mpool_status_t mpool_shmem_place(void *base, size_t size)
{
    awaited_size = 0;
    return pool ? excuse(mpool_place(pool, base, size)) : MPOOL_OK;
}

void mpool_shmem_unplace(void *base, size_t size)
{
    if (pool)
        mpool_unplace(pool, base, size);
    destroy_pool();
}

#if HAVE_UCX
typedef struct {
    ucp_context_h context;
    const ucp_mem_map_params_t *params;
    ucp_mem_h *memory;
    ucs_status_t result;
} map_call_t;

/* A component of the runtime may have loaded UCX, out of RTLD_NEXT's sight. */
static void have_ucx_map(void *arg)
{
    static _Atomic(void *) function;
    if (!function) {
        void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
        function = dlsym(library ? library : RTLD_NEXT, "ucp_mem_map");
    }
    map_call_t *call = arg;
    call->result = (__extension__(__typeof__(&ucp_mem_map))(void *)
                        function)(call->context, call->params, call->memory);
}

/* A network card pins the heap's pages in this call, and then they can't move. */
MPOOL_API ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                                   ucp_mem_h *memh_p)
{
    map_call_t call = {context, params, memh_p, UCS_OK};
    size_t size = awaited_size;
    if (!size || params->length < size ||
        mpool_place_ahead(pool, size, have_ucx_map, &call) != MPOOL_OK)
        have_ucx_map(&call);
    return call.result;
}
#endif
