/* The refusals that all modules word alike. */
#ifndef MPOOL_UTIL_BLOCK_ERRORS_H
#define MPOOL_UTIL_BLOCK_ERRORS_H

#include "util/error.h"

#include <mpool/mpool.h>

#define MPOOL_FAIL_NOT_A_BLOCK(pointer)                                                            \
    MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,                                                              \
               "no live block starts at %p: it was freed already, or points inside a block",       \
               (const void *)(pointer))

#define MPOOL_FAIL_NOT_A_HANDLE()                                                                  \
    MPOOL_FAIL(MPOOL_ERR_INVALID,                                                                  \
               "that is no handle of an export, or it is damaged; send all of its 128 bytes")

#define MPOOL_FAIL_LENT(block)                                                                     \
    MPOOL_FAIL(MPOOL_ERR_BUSY, "the block at %p holds another pool; destroy that one first",       \
               (const void *)(block))

#define MPOOL_FAIL_NOT_IN_ONE_BLOCK(base, size)                                                    \
    MPOOL_FAIL(MPOOL_ERR_INVALID,                                                                  \
               "the %zu bytes at %p are another pool's, but not within one live block of it",      \
               size, (const void *)(base))

static inline mpool_status_t mpool_check_alloc_args(size_t align, unsigned flags)
{
    if (align & (align - 1))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "alignment %zu is not a power of two; pass one, or 0 for the default",
                          align);
    if (flags & ~MPOOL_ALLOC_ZERO)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "unknown flags %#x; pass 0 or MPOOL_ALLOC_ZERO",
                          flags);
    return MPOOL_OK;
}

#endif
