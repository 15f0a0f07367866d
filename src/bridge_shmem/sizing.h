/* The heap's size. It goes through a component, so that mpool reads and checks it. */
#ifndef MPOOL_BRIDGE_SHMEM_SIZING_H
#define MPOOL_BRIDGE_SHMEM_SIZING_H

#include <mpool/mpool.h>

#define MPOOL_SHMEM_HINTS "mpool=shmem"
#define MPOOL_SHMEM_SIZE_VARIABLE "SHMEM_SYMMETRIC_SIZE"

/* After mpool_init(). */
mpool_status_t mpool_shmem_heap_size(size_t *size);

#endif
