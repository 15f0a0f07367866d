#include "util/sized.h"

#include "util/compiler.h"

#include <string.h>

/* No struct comes near this, so a larger `struct_size` was never set. */
#define LARGEST_STRUCT 4096

static mpool_status_t size_of(const void *theirs, size_t least, const char *type_name, size_t *size)
{
    if (!theirs)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the %s is NULL", type_name);
    memcpy(size, theirs, sizeof *size);
    if (*size < least || *size > LARGEST_STRUCT || *size % sizeof(size_t) != 0)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "struct_size is %zu; set it to sizeof(%s)", *size,
                          type_name);
    return MPOOL_OK;
}

mpool_status_t mpool_sized_read(void *ours, size_t our_size, const void *theirs, size_t least,
                                const char *type_name)
{
    size_t their_size = 0;
    mpool_status_t status = size_of(theirs, least, type_name, &their_size);
    if (status != MPOOL_OK)
        return status;
    for (size_t at = our_size; at < their_size; at++) {
        if (((const char *)theirs)[at])
            return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                              "this %s sets fields of a later release; upgrade libmpool",
                              type_name);
    }
    memset(ours, 0, our_size);
    memcpy(ours, theirs, mpool_min(our_size, their_size));
    memcpy(ours, &our_size, sizeof our_size);
    return MPOOL_OK;
}

mpool_status_t mpool_sized_write(void *theirs, const void *ours, size_t our_size,
                                 const char *type_name)
{
    size_t their_size = 0;
    mpool_status_t status = size_of(theirs, 2 * sizeof(size_t), type_name, &their_size);
    if (status != MPOOL_OK)
        return status;
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, mpool_min(our_size, their_size));
    memcpy(theirs, &their_size, sizeof their_size);
    return MPOOL_OK;
}
