/* Pools that are fit for MPI. The Open MPI component is built with this too. */
#ifndef MPOOL_BRIDGE_MPI_POOLS_H
#define MPOOL_BRIDGE_MPI_POOLS_H

#include <mpool/mpool.h>

/* The shared pool for these hints; NULL or empty hints mean the default ones. */
mpool_status_t mpool_bridge_pool_for(const char *hints, mpool_t **pool);

/* A text parameter's value, while mpool is initialised. */
const char *mpool_bridge_param(const char *name);

#endif
