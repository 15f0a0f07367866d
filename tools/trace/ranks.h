/* The files FILE.RANK that a launched job wrote. */
#ifndef MPOOL_TOOLS_TRACE_RANKS_H
#define MPOOL_TOOLS_TRACE_RANKS_H

#include <stddef.h>

typedef struct {
    char **paths;
    size_t count;
} ranks_t;

/*
 * The traces that a name stands for: the file itself, or if that is absent its ranks' in their
 * order. There is at least one, which may not exist.
 */
ranks_t ranks_find(const char *file);
void ranks_free(ranks_t ranks);

#endif
