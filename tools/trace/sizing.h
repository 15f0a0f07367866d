/* Finds the `size=` that would have sufficed, by replaying on pools of addresses alone. */
#ifndef MPOOL_TOOLS_TRACE_SIZING_H
#define MPOOL_TOOLS_TRACE_SIZING_H

#include "history.h"

/*
 * One size for each pool of a trace that has been read, or 0 where none was found. Unless `only`
 * is 0, just that pool is tried. Free the result.
 */
uint64_t *sizing_find(const history_t *history, reader_t *reader, uint64_t only);

#endif
