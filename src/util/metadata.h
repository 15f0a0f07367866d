/*
 * Memory for mpool's own records. It comes straight from the kernel, past malloc and past memory
 * hooks, so it may be had under any lock, and mpool can stand behind malloc.
 */
#ifndef MPOOL_UTIL_METADATA_H
#define MPOOL_UTIL_METADATA_H

#include "util/compiler.h"

#include <string.h>

/* Zeroed, and aligned to a cache line; NULL if there is no memory. */
void *mpool_metadata_alloc(size_t size);
void mpool_metadata_free(void *record);

/* Moves a record, which may be NULL, into a larger one. On failure the old one stays. */
static inline void *mpool_metadata_grow(void *record, size_t old_size, size_t size)
{
    void *grown = mpool_metadata_alloc(size);
    if (grown && record) {
        memcpy(grown, record, old_size);
        mpool_metadata_free(record);
    }
    return grown;
}

static inline char *mpool_metadata_strdup(const char *text)
{
    char *copy = mpool_metadata_alloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

#endif
