/* The bridge's parameters. libmpool declares them, so they are known with or without the bridge. */
#ifndef MPOOL_BRIDGE_MPI_PARAMS_H
#define MPOOL_BRIDGE_MPI_PARAMS_H

#include <mpool/param.h>

static const mpool_option_t mpool_bridge_mpi_params[] = {
    {MPOOL_OPTION("mpi_windows", MPOOL_TYPE_CHOICE,
                  "Which calls of MPI_Win_allocate the MPI bridge serves; special means those "
                  "whose hints ask for more than plain DRAM"),
     .default_value = "special", .choices = "special|all|none"},
    {0},
};

#endif
