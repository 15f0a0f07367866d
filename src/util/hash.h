/* An intrusive hash table over 64-bit keys. The C library's trees would call malloc. */
#ifndef MPOOL_UTIL_HASH_H
#define MPOOL_UTIL_HASH_H

#include "util/compiler.h"

typedef struct mpool_hash_link {
    struct mpool_hash_link *next;
    uint64_t key;
} mpool_hash_link_t;

/* All zeros is empty. The caller locks. */
typedef struct {
    mpool_hash_link_t **buckets;
    size_t bucket_count, count;
} mpool_hash_t;

/* FNV-1a. */
uint64_t mpool_hash_bytes(const void *bytes, size_t size);

/* Keys may repeat. False if there is no memory. */
bool mpool_hash_add(mpool_hash_t *table, mpool_hash_link_t *link, uint64_t key);
void mpool_hash_remove(mpool_hash_t *table, const mpool_hash_link_t *link);

/* The first link with this key or, with `after`, the next one; or NULL. */
mpool_hash_link_t *mpool_hash_find(const mpool_hash_t *table, uint64_t key,
                                   const mpool_hash_link_t *after);

/* `visit` may free the link, if the table is cleared next. */
void mpool_hash_each(const mpool_hash_t *table, void (*visit)(mpool_hash_link_t *link, void *arg),
                     void *arg);
void mpool_hash_clear(mpool_hash_t *table);

#endif
