/* Public structs start with their size, so that programs and the library can differ in age. */
#ifndef MPOOL_UTIL_SIZED_H
#define MPOOL_UTIL_SIZED_H

#include <mpool/status.h>
#include <stddef.h>

/* The size of a struct that ends with `member`: what its first release had. */
#define MPOOL_SIZE_THROUGH(type, member)                                                           \
    (offsetof(type, member) + sizeof(__typeof__(((type *)0)->member)))

/* Copies the caller's struct into ours. What it lacks is zero; what we lack must be zero. */
mpool_status_t mpool_sized_read(void *ours, size_t our_size, const void *theirs, size_t least,
                                const char *type_name);

/* Copies ours into as much as the caller's has room for, and zeroes the rest of theirs. */
mpool_status_t mpool_sized_write(void *theirs, const void *ours, size_t our_size,
                                 const char *type_name);

#endif
