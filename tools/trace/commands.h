/* The commands of mpool_trace. Each returns the exit status. */
#ifndef MPOOL_TOOLS_TRACE_COMMANDS_H
#define MPOOL_TOOLS_TRACE_COMMANDS_H

#include "reader.h"

#include <stdio.h>

/* Pool 0 means all of them, or for a plot the one most worth seeing. */
int trace_report(reader_t *reader, uint64_t pool, FILE *out);
int trace_replay(reader_t *reader, uint64_t pool, const char *hints);
int trace_plot(reader_t *reader, uint64_t pool, FILE *out);

/* What all the reports so far add up to, if there was more than one. */
void trace_report_totals(FILE *out);

/* After a pass: false, with a message, if the trace has no pool of that number. */
bool trace_has_pool(const reader_t *reader, uint64_t pool);

#endif
