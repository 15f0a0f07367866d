/* What a served window says of itself. */
#include "served.h"

static bool is_block(MPI_Win window)
{
    mpool_served_t served;
    return mpool_served_find(window, &served) && served.is_block;
}

MPOOL_API int MPI_Win_get_attr(MPI_Win win, int win_keyval, void *attribute_val, int *flag)
{
    static int flavor = MPI_WIN_FLAVOR_ALLOCATE;
    int result = PMPI_Win_get_attr(win, win_keyval, attribute_val, flag);
    if (result == MPI_SUCCESS && win_keyval == MPI_WIN_CREATE_FLAVOR && is_block(win))
        *(int **)attribute_val = &flavor;
    return result;
}

/* The standard ABI has no MPI_Fint. */
#ifndef MPI_ABI_VERSION
/* Fortran's bindings read attributes past the C call. MPICH numbers their keys one higher. */
#ifdef MPICH
#define FORTRAN_FLAVOR_KEY (MPI_WIN_CREATE_FLAVOR + 1)
#else
#define FORTRAN_FLAVOR_KEY MPI_WIN_CREATE_FLAVOR
#endif

typedef void fortran_get_attr_fn(MPI_Fint *win, MPI_Fint *key, MPI_Aint *value, MPI_Fint *flag,
                                 MPI_Fint *error);

/* A module that the program loaded may have brought the bindings, so they are its dependency. */
static fortran_get_attr_fn *fortrans_own(const char *name, void *caller)
{
    void *function = dlsym(RTLD_NEXT, name);
    Dl_info module;
    void *handle = !function && dladdr(caller, &module)
                       ? dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                       : NULL;
    if (handle) {
        function = dlsym(handle, name);
        dlclose(handle);
    }
    return __extension__(fortran_get_attr_fn *) function;
}

#define FORTRAN_GET_ATTR(name)                                                                     \
    MPOOL_API fortran_get_attr_fn name;                                                            \
    void name(MPI_Fint *win, MPI_Fint *key, MPI_Aint *value, MPI_Fint *flag, MPI_Fint *error)      \
    {                                                                                              \
        fortrans_own(#name, __builtin_return_address(0))(win, key, value, flag, error);            \
        if (*key == FORTRAN_FLAVOR_KEY && *flag && is_block(PMPI_Win_f2c(*win)))                   \
            *value = MPI_WIN_FLAVOR_ALLOCATE;                                                      \
    }
FORTRAN_GET_ATTR(mpi_win_get_attr_)
FORTRAN_GET_ATTR(mpi_win_get_attr_f08_)
#endif

/*
 * MPI 4.1 lets any window be asked, and a part that the caller can't load from has size 0. Older
 * MPIs answer only for shared windows. False leaves the call to MPI.
 */
static bool query(MPI_Win win, int rank, MPI_Aint *size, MPI_Aint *unit, void **base)
{
    bool mpi_answers = MPI_VERSION * 10 + MPI_SUBVERSION >= 41;
    mpool_served_t served;
    if (!size || !base || !mpool_served_find(win, &served) || served.is_shared ||
        (mpi_answers && !served.is_block) ||
        (rank != MPI_PROC_NULL && (rank < 0 || rank >= served.ranks)))
        return false;
    bool is_own = rank == served.rank || rank == MPI_PROC_NULL;
    *size = is_own ? served.size : 0;
    *base = is_own ? served.base : NULL;
    *unit = served.unit;
    return true;
}

MPOOL_API int MPI_Win_shared_query(MPI_Win win, int rank, MPI_Aint *size, int *disp_unit,
                                   void *baseptr)
{
    MPI_Aint unit = 0;
    if (!disp_unit || !query(win, rank, size, &unit, baseptr))
        return MPIS_OWN(MPI_Win_shared_query)(win, rank, size, disp_unit, baseptr);
    *disp_unit = (int)unit;
    return MPI_SUCCESS;
}
BOTH_NAMES(MPI_Win_shared_query);

#if MPI_VERSION >= 4
MPOOL_API int MPI_Win_shared_query_c(MPI_Win win, int rank, MPI_Aint *size, MPI_Aint *disp_unit,
                                     void *baseptr)
{
    return disp_unit && query(win, rank, size, disp_unit, baseptr)
               ? MPI_SUCCESS
               : MPIS_OWN(MPI_Win_shared_query_c)(win, rank, size, disp_unit, baseptr);
}
BOTH_NAMES(MPI_Win_shared_query_c);
#endif
