/* Decodes a trace, and checks each record in itself. docs/tracing.md has the format. */
#ifndef MPOOL_TOOLS_TRACE_READER_H
#define MPOOL_TOOLS_TRACE_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRACE_TEXT_MAX 4096

typedef enum {
    RECORD_PROCESS = 1,
    RECORD_TIME = 2,
    RECORD_POOL = 3,
    RECORD_POOL_END = 4,
    RECORD_MAP = 5,
    RECORD_UNMAP = 6,
    RECORD_PUNCH = 7,
    RECORD_ALLOC = 8,
    RECORD_FREE = 9,
    RECORD_RESIZE = 10,
    RECORD_FAILURE = 11,
    RECORD_END = 12
} record_kind_t;

/* Texts are printable UTF-8, and last until the next record. */
typedef struct {
    record_kind_t kind;
    uint64_t pool;    /* from 1, and declared by an earlier record */
    uint64_t address; /* of a block or a segment */
    uint64_t size, usable, align;
    bool zeroed;
    uint64_t offset;      /* of a punch in its segment */
    uint64_t unit, limit; /* of a pool */
    bool fixed;
    const char *text, *hints; /* a pool's component and hints, or a failure's message */
} record_t;

typedef struct {
    const char *path;
    char program[TRACE_TEXT_MAX + 1];
    uint64_t pid;
    int64_t rank;     /* -1 without a launcher */
    uint64_t time;    /* in nanoseconds from the start */
    uint64_t records; /* given out so far */
    uint64_t pools;
    bool complete; /* it has its end record */
    bool damaged;  /* reported already */
    uint64_t file_size;

    int descriptor;
    uint64_t most_records; /* so that a second pass over a growing trace sees the same */
    uint64_t last_address, buffer_offset;
    const unsigned char *at, *end;
    bool at_end_of_file, ran_out, malformed;
    char texts[2][TRACE_TEXT_MAX + 1];
    unsigned char buffer[1 << 18];
} reader_t;

/* NULL, after a message, for anything but a trace of a known version. */
reader_t *reader_open(const char *path);
void reader_close(reader_t *reader);

/* The next record about a pool; false at the end, at a cut, or after reporting damage. */
bool reader_next(reader_t *reader, record_t *record);

/* Starts another pass over the records that this one gave. */
void reader_rewind(reader_t *reader);

uint64_t reader_position(const reader_t *reader);

/* Reports that the current record contradicts earlier ones; returns false. */
bool reader_fail(reader_t *reader, const char *cause);

/* After a pass: warns if the trace was cut off. */
void reader_warn_if_cut(const reader_t *reader);

#endif
