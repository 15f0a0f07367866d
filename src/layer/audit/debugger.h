/*
 * All that mpool tells AddressSanitizer and Valgrind. Both are found at run time, so one build
 * serves programs with and without them.
 *
 * Valgrind describes a fault best where `nest` is NULL, but such blocks must not start where
 * another does. A pool that may lie in another block passes any address that stands for it.
 */
#ifndef MPOOL_LAYER_AUDIT_DEBUGGER_H
#define MPOOL_LAYER_AUDIT_DEBUGGER_H

#include <stdbool.h>
#include <stddef.h>

bool mpool_debugger_is_present(void);

void mpool_debugger_add_nest(const void *nest);
void mpool_debugger_remove_nest(const void *nest);

/* A segment is out of bounds from its arrival to its leaving, except for its blocks. */
void mpool_debugger_add_segment(void *base, size_t size);
void mpool_debugger_remove_segment(void *base, size_t size);

void mpool_debugger_alloc(const void *nest, void *block, size_t size);
void mpool_debugger_free(const void *nest, void *block, size_t size);
void mpool_debugger_resize(const void *nest, void *block, size_t old_size, size_t size);

void mpool_debugger_open(void *base, size_t size, bool defined);
void mpool_debugger_fence(void *base, size_t size);

#endif
