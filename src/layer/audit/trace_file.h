/*
 * The file under a trace. It is written through a shared mapping, so that every record survives
 * a crash without a system call for each. The caller locks.
 */
#ifndef MPOOL_LAYER_AUDIT_TRACE_FILE_H
#define MPOOL_LAYER_AUDIT_TRACE_FILE_H

#include "util/compiler.h"

#include <mpool/status.h>

/* No record is longer. */
#define MPOOL_TRACE_RECORD_MAX (16 * MPOOL_KIB)

typedef struct {
    unsigned char *next, *last; /* a record may start at `last` at the latest; NULL when closed */
    unsigned char *window;
    uint64_t window_offset;
    int descriptor;
    uint64_t device, inode;
    char *path;
    uint64_t length; /* when it was closed */
} mpool_trace_file_t;

/* Starts a file named after `path` and the rank, or reopens the last one before its last byte. */
mpool_status_t mpool_trace_file_open(mpool_trace_file_t *file, const char *path, bool *is_new);

/* Makes room for a record. If it can't, it warns and closes the file. */
bool mpool_trace_file_advance(mpool_trace_file_t *file);

void mpool_trace_file_close(mpool_trace_file_t *file);

/* In a forked child: lets go of the parent's file without changing it. */
void mpool_trace_file_abandon(mpool_trace_file_t *file);

#endif
