/* What the bridge's entry points share. */
#ifndef MPOOL_BRIDGE_MPI_BRIDGE_H
#define MPOOL_BRIDGE_MPI_BRIDGE_H

#include <dlfcn.h>
#include <mpi.h>
#include <mpool/mpool.h>
#include <stdatomic.h>
#include <stdbool.h>

/*
 * Fortran bindings call the PMPI_ names, and so do profilers, so the bridge has both names of each
 * call, and reaches MPI's own as the next definition.
 */
#define BOTH_NAMES(name) MPOOL_API __typeof__(name) P##name __attribute__((alias(#name)))
#define MPIS_OWN(name) (__extension__(__typeof__(&(name))) dlsym(RTLD_NEXT, "P" #name))

#define HIDDEN __attribute__((visibility("hidden")))

/* NULL until it has started. The second is mpool_bridge_packed_below() of it. */
extern HIDDEN _Atomic(mpool_t *) mpool_bridge_default_pool;
extern HIDDEN atomic_size_t mpool_bridge_default_packed_below;

/* Call after MPI's own init. It joins mpool and makes the default pool, or raises an MPI error. */
int mpool_bridge_start(void);

/* Whether the program has a session open, so that MPI runs even without MPI_Init. */
bool mpool_bridge_has_sessions(void);

/* For a start of MPI when it may have ended since the codes were made. */
void mpool_bridge_forget_error_codes(void);

/* What a call asks for. */
typedef struct {
    mpool_t *pool;
    size_t align;
    bool has_hints; /* of its own */
} mpool_alloc_args_t;

/* After mpool_bridge_start(). These two return an MPI error class, and raise nothing. */
int mpool_bridge_read_args(MPI_Aint size, MPI_Info info, const void *baseptr,
                           mpool_alloc_args_t *args);
int mpool_bridge_allocate(const mpool_alloc_args_t *args, MPI_Aint size, void **block);

/* The MPI error class for a failure of mpool's. */
int mpool_bridge_error_class(mpool_status_t status);

/* Raises mpool's last error, and returns the code. MPI_COMM_NULL is for a call that has none. */
int mpool_bridge_raise(MPI_Comm comm, int error_class, const char *call);

#endif
