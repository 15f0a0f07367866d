/* Repeats the calls of a trace on a real pool. */
#ifndef MPOOL_TOOLS_TRACE_PLAYER_H
#define MPOOL_TOOLS_TRACE_PLAYER_H

#include "blocks.h"
#include "reader.h"

#include <mpool/mpool.h>

/* Makes the call that a record stands for, if any; false if the pool refused it. */
bool player_play(blocks_t *blocks, mpool_t *pool, const record_t *record);

/* Keeps the tool's own pools out of traces and reports; call before mpool_init(). */
void player_silence(void);

#endif
