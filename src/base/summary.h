/* One table for all of a job's ranks. */
#ifndef MPOOL_BASE_SUMMARY_H
#define MPOOL_BASE_SUMMARY_H

#include "util/compiler.h"

#include <mpool/status.h>

enum {
    MPOOL_FIGURE_RESIDENT,
    MPOOL_FIGURE_PRIVATE,
    MPOOL_FIGURE_SERVED,
    MPOOL_FIGURE_HUGE,
    MPOOL_FIGURE_IN_USE,
    MPOOL_FIGURE_RESERVED,
    MPOOL_FIGURE_SPILLED,
    MPOOL_FIGURES
};

enum {
    MPOOL_LEAST,
    MPOOL_MEDIAN,
    MPOOL_MOST,
    MPOOL_ORDERS
};

/* Every member is summed as words, so each is a whole number of them. */
typedef struct {
    uint64_t bytes[MPOOL_FIGURES][MPOOL_ORDERS];
    uint64_t rank[MPOOL_FIGURES][MPOOL_ORDERS]; /* the lowest that has that figure */
    struct {
        uint64_t bytes[MPOOL_FIGURES];
        char host[MPOOL_FIGURES][MPOOL_ORDERS][72];
    } sums;
    int ranks;
} mpool_summary_t;

/* On stderr for an empty path, and otherwise as JSON. */
mpool_status_t mpool_summary_write(const mpool_summary_t *summary, const char *path);

/* For a process that had no runtime to call mpool_summarize(). */
void mpool_summarize_alone(void);

#endif
