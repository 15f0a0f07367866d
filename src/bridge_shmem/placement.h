/* Puts OpenSHMEM's own heap in the memory that the default hints ask for. */
#ifndef MPOOL_BRIDGE_SHMEM_PLACEMENT_H
#define MPOOL_BRIDGE_SHMEM_PLACEMENT_H

#include <mpool/mpool.h>

/* Before OpenSHMEM starts. It fails if a heap of this size can't be had there. */
mpool_status_t mpool_shmem_plan_placement(size_t size);

/* After it has started, and before it ends. The range is whole pages. */
mpool_status_t mpool_shmem_place(void *base, size_t size);
void mpool_shmem_unplace(void *base, size_t size);

#endif
