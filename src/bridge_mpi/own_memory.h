/* MPI's own calls of PMPI_Alloc_mem, for scratch buffers, which get MPI's own memory. */
#ifndef MPOOL_BRIDGE_MPI_OWN_MEMORY_H
#define MPOOL_BRIDGE_MPI_OWN_MEMORY_H

#include "bridge.h"

/* The code of the MPI library. Its Fortran bindings lie in another. */
extern HIDDEN uintptr_t mpool_own_code_start, mpool_own_code_size;
extern HIDDEN atomic_size_t mpool_own_block_count;

static inline bool mpool_own_is_caller(const void *return_address)
{
    return (uintptr_t)return_address - mpool_own_code_start < mpool_own_code_size;
}

/* From now on every caller counts as MPI itself. */
void mpool_own_serve_nothing(void);

int mpool_own_alloc(MPI_Aint size, MPI_Info info, void **base);

/* False if MPI didn't allocate it. */
bool mpool_own_free(void *base, int *result);

#endif
