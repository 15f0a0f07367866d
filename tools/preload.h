/* Chooses the bridge for a program, and puts it in LD_PRELOAD. */
#ifndef MPOOL_TOOLS_PRELOAD_H
#define MPOOL_TOOLS_PRELOAD_H

#include <stdbool.h>

/* `bridge` is "mpi", "shmem", or NULL to go by the program's libraries. False after a message. */
bool preload_bridges(const char *program, const char *bridge);

#endif
