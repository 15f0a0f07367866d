/* Finds the `size=` that would have sufficed, by replaying on pools of addresses alone. */
#ifndef MPOOL_TOOLS_TRACE_SIZING_H
#define MPOOL_TOOLS_TRACE_SIZING_H

#include "history.h"

/* One size for each pool of a trace that has been read, or 0 where none was found. Free it. */
uint64_t *sizing_find(const history_t *history, reader_t *reader);

#endif
