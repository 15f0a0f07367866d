/* Serves MPI_Win_allocate as a block of a pool and MPI_Win_create. */
#include "bridge.h"
#include "pools.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* Marks the windows that we made; the attribute is the block. */
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static atomic_int key = MPI_KEYVAL_INVALID;

typedef struct {
    MPI_Aint size, unit;
    MPI_Info info;
    MPI_Comm comm;
    void *baseptr;
    MPI_Win *window;
} window_args_t;

static void create_key(void)
{
    int made = MPI_KEYVAL_INVALID;
    PMPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &made, NULL);
    key = made;
}

/* MPI's own windows can be faster, being shared memory, so plain DRAM is left to them. */
static bool is_wanted(const mpool_alloc_args_t *args)
{
    const char *which = mpool_bridge_param("mpool_base_mpi_windows");
    const char *hints = mpool_bridge_param("mpool_base_default_hints");
    if (strcmp(which, "special") != 0)
        return strcmp(which, "all") == 0;
    return args->has_hints || strcmp(mpool_component_name(args->pool), "system") != 0 ||
           strcasestr(hints, "page_size");
}

static int create_on(MPI_Comm comm, const window_args_t *call, void *block)
{
#if MPI_VERSION >= 4
    return PMPI_Win_create_c(block, call->size, call->unit, call->info, comm, call->window);
#else
    return PMPI_Win_create(block, call->size, (int)call->unit, call->info, comm, call->window);
#endif
}

/* Open MPI 4 may have no way to make a window on one process, and its error doesn't say why. */
static int create(const window_args_t *call, void *block)
{
    int processes = 0;
    MPI_Comm quiet = MPI_COMM_NULL;
    PMPI_Comm_size(call->comm, &processes);
    if (processes > 1 || PMPI_Comm_dup(call->comm, &quiet) != MPI_SUCCESS)
        return create_on(call->comm, call, block);
    PMPI_Comm_set_errhandler(quiet, MPI_ERRORS_RETURN);
    int result = create_on(quiet, call, block);
    PMPI_Comm_free(&quiet);
    if (result == MPI_SUCCESS)
        return result;
    mpool_set_error(MPOOL_ERR_NOT_SUPPORTED,
                    "MPI_Win_create failed on one process; in Open MPI 4 try `--mca osc pt2pt`, or "
                    "set mpool_base_mpi_windows=none to use MPI's own memory");
    return mpool_bridge_raise(call->comm, MPI_ERR_WIN, "MPI_Win_allocate");
}

static int worst_of(MPI_Comm comm, int mine)
{
    int worst = mine;
    PMPI_Allreduce(&mine, &worst, 1, MPI_INT, MPI_MAX, comm);
    return worst;
}

/* All processes must take the same path, and fail together. False leaves the call to MPI. */
static bool serve(const window_args_t *call, int *result)
{
    mpool_alloc_args_t args = {0};
    if ((*result = mpool_bridge_start()) != MPI_SUCCESS)
        return true;
    if (call->comm == MPI_COMM_NULL || !call->window || call->size < 0 || call->unit <= 0)
        return false; /* MPI words these errors */
    int error = mpool_bridge_read_args(call->size, call->info, call->baseptr, &args);
    if (!worst_of(call->comm, error != MPI_SUCCESS || is_wanted(&args)))
        return false;
    void *block = NULL;
    if (error == MPI_SUCCESS)
        error = mpool_bridge_allocate(&args, call->size, &block);
    int worst = worst_of(call->comm, error);
    if (worst != MPI_SUCCESS && error == MPI_SUCCESS)
        mpool_set_error(MPOOL_ERR_UNAVAILABLE, "another process could not allocate its part of the "
                                               "window, and its message says why");
    *result = worst == MPI_SUCCESS
                  ? create(call, block)
                  : mpool_bridge_raise(call->comm, error ? error : worst, "MPI_Win_allocate");
    if (*result != MPI_SUCCESS) {
        mpool_free(NULL, block);
        return true;
    }
    pthread_once(&key_once, create_key);
    *result = PMPI_Win_set_attr(*call->window, key, block);
    *(void **)call->baseptr = block;
    return true;
}

MPOOL_API int MPI_Win_allocate(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                               void *baseptr, MPI_Win *win)
{
    int result = MPI_SUCCESS;
    return serve(&(window_args_t){size, disp_unit, info, comm, baseptr, win}, &result)
               ? result
               : MPIS_OWN(MPI_Win_allocate)(size, disp_unit, info, comm, baseptr, win);
}
BOTH_NAMES(MPI_Win_allocate);

#if MPI_VERSION >= 4
MPOOL_API int MPI_Win_allocate_c(MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm,
                                 void *baseptr, MPI_Win *win)
{
    int result = MPI_SUCCESS;
    return serve(&(window_args_t){size, disp_unit, info, comm, baseptr, win}, &result)
               ? result
               : MPIS_OWN(MPI_Win_allocate_c)(size, disp_unit, info, comm, baseptr, win);
}
BOTH_NAMES(MPI_Win_allocate_c);
#endif

static bool is_ours(MPI_Win window, void **block)
{
    int found = 0;
    if (key != MPI_KEYVAL_INVALID && window != MPI_WIN_NULL)
        PMPI_Win_get_attr(window, key, block, &found);
    return found;
}

/* Not in the attribute's callback: that runs before MPI has waited for the peers' accesses. */
MPOOL_API int MPI_Win_free(MPI_Win *win)
{
    void *block = NULL;
    bool ours = win && is_ours(*win, &block);
    int result = MPIS_OWN(MPI_Win_free)(win);
    if (ours && result == MPI_SUCCESS)
        mpool_free(NULL, block);
    return result;
}
BOTH_NAMES(MPI_Win_free);

MPOOL_API int MPI_Win_get_attr(MPI_Win win, int win_keyval, void *attribute_val, int *flag)
{
    static int flavor = MPI_WIN_FLAVOR_ALLOCATE;
    void *block = NULL;
    int result = PMPI_Win_get_attr(win, win_keyval, attribute_val, flag);
    if (result == MPI_SUCCESS && win_keyval == MPI_WIN_CREATE_FLAVOR && is_ours(win, &block))
        *(int **)attribute_val = &flavor;
    return result;
}
