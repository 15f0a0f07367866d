/* Serves MPI_Alloc_mem and MPI_Free_mem from mpool, through MPI's profiling interface. */
#include "bridge.h"
#include "own_memory.h"
#include "pools.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int info_value(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    int found = 0;
    PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    return found;
}

/* MPI 4.1's key lists kinds of memory; the first one counts, if it is CUDA's. */
static bool read_alloc_kinds(MPI_Info info, char hints[MPI_MAX_INFO_VAL + 1])
{
    char kinds[MPI_MAX_INFO_VAL + 1];
    if (!info_value(info, "mpi_memory_alloc_kinds", kinds))
        return false;
    char *first = kinds + strspn(kinds, " ");
    first[strcspn(first, ", ")] = '\0';
    snprintf(hints, MPI_MAX_INFO_VAL, "type=%.80s%s", first, strchr(first, ':') ? "" : ":device");
    return strncmp(hints, "type=cuda:", strlen("type=cuda:")) == 0;
}

static mpool_status_t read_info(MPI_Info info, mpool_alloc_args_t *args)
{
    char value[MPI_MAX_INFO_VAL + 1];
    if (info_value(info, "mpi_minimum_memory_alignment", value)) {
        char *end = NULL;
        errno = 0;
        long long wanted = strtoll(value, &end, 10);
        if (errno || *end || wanted <= 0 || (wanted & (wanted - 1)))
            return MPOOL_FAIL(MPOOL_ERR_INVALID,
                              "mpi_minimum_memory_alignment is '%.40s'; it must be a power of two",
                              value);
        args->align = (size_t)wanted;
    }
    args->has_hints = info_value(info, "mpool_hints", value) || read_alloc_kinds(info, value);
    return args->has_hints ? mpool_bridge_pool_for(value, &args->pool) : MPOOL_OK;
}

int mpool_bridge_read_args(MPI_Aint size, MPI_Info info, const void *baseptr,
                           mpool_alloc_args_t *args)
{
    *args = (mpool_alloc_args_t){.pool = mpool_bridge_default_pool};
    if (size < 0 || !baseptr) {
        mpool_set_error(MPOOL_ERR_INVALID, "the size is negative, or baseptr is NULL");
        return MPI_ERR_ARG;
    }
    return info == MPI_INFO_NULL ? MPI_SUCCESS : mpool_bridge_error_class(read_info(info, args));
}

int mpool_bridge_allocate(const mpool_alloc_args_t *args, MPI_Aint size, void **block)
{
    size_t align = mpool_bridge_alignment(args->pool, (size_t)size, args->align);
    void *made = mpool_alloc(args->pool, (size_t)size, align, 0);
    if (!made && size > 0)
        return MPI_ERR_NO_MEM;
    *block = made;
    return MPI_SUCCESS;
}

static __attribute__((noinline)) int alloc_with_info(MPI_Aint size, MPI_Info info, void **base)
{
    int result = mpool_bridge_start();
    if (result != MPI_SUCCESS)
        return result;
    mpool_alloc_args_t args;
    int error = mpool_bridge_read_args(size, info, base, &args);
    if (error == MPI_SUCCESS)
        error = mpool_bridge_allocate(&args, size, base);
    return error ? mpool_bridge_raise(MPI_COMM_NULL, error, "MPI_Alloc_mem") : MPI_SUCCESS;
}

MPOOL_API int MPI_Alloc_mem(MPI_Aint size, MPI_Info info, void *baseptr)
{
    if (mpool_own_is_caller(__builtin_return_address(0)))
        return mpool_own_alloc(size, info, baseptr);
    mpool_t *pool = atomic_load_explicit(&mpool_bridge_default_pool, memory_order_acquire);
    if (!pool || info != MPI_INFO_NULL || size <= 0 || !baseptr)
        return alloc_with_info(size, info, baseptr);
    bool is_packed = (size_t)size < mpool_bridge_default_packed_below;
    void *block = mpool_alloc(pool, (size_t)size, is_packed ? _Alignof(max_align_t) : 0, 0);
    if (!block)
        return mpool_bridge_raise(MPI_COMM_NULL, MPI_ERR_NO_MEM, "MPI_Alloc_mem");
    *(void **)baseptr = block;
    return MPI_SUCCESS;
}
BOTH_NAMES(MPI_Alloc_mem);

MPOOL_API int MPI_Free_mem(void *base)
{
    int result = MPI_SUCCESS;
    if (mpool_own_block_count && mpool_own_free(base, &result))
        return result;
    return mpool_free(NULL, base) == MPOOL_OK
               ? MPI_SUCCESS
               : mpool_bridge_raise(MPI_COMM_NULL, MPI_ERR_BASE, "MPI_Free_mem");
}
BOTH_NAMES(MPI_Free_mem);
