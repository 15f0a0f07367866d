/* The bridge's parameters. libmpool declares them, so they are known with or without the bridge. */
#ifndef MPOOL_BRIDGE_MALLOC_PARAMS_H
#define MPOOL_BRIDGE_MALLOC_PARAMS_H

#include <mpool/param.h>

static const mpool_option_t mpool_bridge_malloc_params[] = {
    {MPOOL_OPTION(
        "serve", MPOOL_TYPE_TEXT,
        "What the bridges serve: any of mpi, malloc and static, or all; empty means mpi for "
        "mpool_run, and its own for a bridge that is linked")},
    {MPOOL_OPTION("malloc_min", MPOOL_TYPE_SIZE,
                  "The smallest malloc that goes to the pool; 0 for all"),
     .default_value = "64K"},
    {MPOOL_OPTION("malloc_max", MPOOL_TYPE_SIZE, "The largest; empty for no limit")},
    {0},
};

#endif
