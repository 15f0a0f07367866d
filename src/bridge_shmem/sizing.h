/* The heap's size and hints. They go through a component, so that mpool reads and checks them. */
#ifndef MPOOL_BRIDGE_SHMEM_SIZING_H
#define MPOOL_BRIDGE_SHMEM_SIZING_H

#include <mpool/mpool.h>

#define MPOOL_SHMEM_HINTS "mpool=shmem"
#define MPOOL_SHMEM_SIZE_VARIABLE "SHMEM_SYMMETRIC_SIZE"

/* After mpool_init(). Fails if the user asked for a placement that OpenSHMEM's heap can't have. */
mpool_status_t mpool_shmem_heap_size(size_t *size);

#endif
