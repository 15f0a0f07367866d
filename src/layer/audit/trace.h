/* Writes the process's trace; docs/tracing.md has the format. Without one, calls do nothing. */
#ifndef MPOOL_LAYER_AUDIT_TRACE_H
#define MPOOL_LAYER_AUDIT_TRACE_H

#include "pool/request.h"

/* Comes first, and keeps any child that is forked from now on out of the trace. */
void mpool_trace_prepare(void);

/* It does nothing if the trace is open. The last path goes on where it ended. */
mpool_status_t mpool_trace_open(const char *path);
void mpool_trace_close(void);

/* Returns the pool's number for the calls below, or 0 if there is no trace. */
uint64_t mpool_trace_pool(const char *component, const char *hints, const mpool_shape_t *shape);
void mpool_trace_pool_end(uint64_t pool);

void mpool_trace_map(uint64_t pool, const void *base, size_t size);
void mpool_trace_unmap(uint64_t pool, const void *base);
void mpool_trace_punch(uint64_t pool, const void *segment, size_t offset, size_t size);

/* A free is recorded before it happens and the others after, so no two blocks seem to overlap. */
void mpool_trace_alloc(uint64_t pool, const void *block, size_t size, size_t usable, size_t align,
                       unsigned flags);
void mpool_trace_free(uint64_t pool, const void *block);
void mpool_trace_resize(uint64_t pool, const void *block, size_t size, size_t usable);

/* Records the thread's last error with the request. */
void mpool_trace_failure(uint64_t pool, size_t size, size_t align);

#endif
