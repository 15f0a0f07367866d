/* Draws a pool's segments end to end, as the history has them now. */
#ifndef MPOOL_TOOLS_TRACE_SEGMENT_MAP_H
#define MPOOL_TOOLS_TRACE_SEGMENT_MAP_H

#include "history.h"

#include <stdio.h>

#define SEGMENT_MAP_HEIGHT 440

void segment_map_draw(const history_t *history, uint64_t pool, double top, FILE *out);

#endif
