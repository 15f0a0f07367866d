/* The bridge's parameters. libmpool declares them, so they are known with or without the bridge. */
#ifndef MPOOL_BRIDGE_MPI_PARAMS_H
#define MPOOL_BRIDGE_MPI_PARAMS_H

#include <mpool/param.h>

static const mpool_option_t mpool_bridge_mpi_params[] = {
    {MPOOL_OPTION(
         "mpi_windows", MPOOL_TYPE_CHOICE,
         "The windows that the MPI bridge serves: special places those that ask for more than "
         "plain DRAM, and all makes each a block of the pool, which is slower"),
     .default_value = "special", .choices = "special|all|none"},
    {0},
};

#endif
