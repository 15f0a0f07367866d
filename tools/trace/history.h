/* Follows a trace: each pool's blocks and segments now, and its figures so far. */
#ifndef MPOOL_TOOLS_TRACE_HISTORY_H
#define MPOOL_TOOLS_TRACE_HISTORY_H

#include "blocks.h"
#include "reader.h"

/* Size bin n has the sizes above 2^(n-1), up to 2^n. */
#define SIZE_BINS 58

typedef struct hole {
    uint64_t offset, size;
    struct hole *next;
} hole_t;

typedef struct {
    uint64_t base, size, punched;
    hole_t *holes;
} segment_t;

typedef struct {
    uint64_t record, time;
} moment_t;

typedef struct {
    uint64_t calls, live, peak_live;
} size_bin_t;

typedef struct {
    char *component, *hints;
    uint64_t unit, limit;
    bool fixed, ended;
    void *segments; /* a tsearch() tree of segment_t, by base */

    uint64_t allocations, frees, resizes, failures, refused, maps, unmaps;
    uint64_t live, asked, in_use, reserved;
    uint64_t peak_live, peak_asked, peak_in_use, peak_reserved;
    uint64_t peak_need; /* as `peak_in_use`, had each failed request been served for a moment */
    moment_t peak, first_failure;
    uint64_t first_call, last_call; /* times */
    uint64_t failed_size, failed_align;
    char *failure_text;
    size_bin_t *bins; /* NULL until the first allocation */
} pool_history_t;

/* All zeros is the start. */
typedef struct {
    pool_history_t *pools; /* pool n is at n - 1 */
    size_t pool_count, pool_capacity;
    blocks_t blocks;
} history_t;

/* Reads and applies one record; false at the end, or if the reader is then `damaged`. */
bool history_step(history_t *history, reader_t *reader, record_t *record);

/* Reads all of it, and warns of a cut; false if it is damaged. */
bool history_read(history_t *history, reader_t *reader);

/* A pool's segments in the order of their addresses; free the list with free(). */
const segment_t **history_segments(const pool_history_t *pool, size_t *count);

void history_destroy(history_t *history);

#endif
