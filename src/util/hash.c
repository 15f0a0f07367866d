#include "util/hash.h"

#include "util/metadata.h"

#define FIRST_BUCKETS 16

uint64_t mpool_hash_bytes(const void *bytes, size_t size)
{
    uint64_t sum = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return sum;
}

static mpool_hash_link_t **bucket_of(const mpool_hash_t *table, uint64_t key)
{
    unsigned bits = mpool_lowest_bit(table->bucket_count);
    return &table->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits)];
}

static void insert(mpool_hash_link_t *link, void *table)
{
    mpool_hash_link_t **bucket = bucket_of(table, link->key);
    link->next = *bucket;
    *bucket = link;
}

bool mpool_hash_add(mpool_hash_t *table, mpool_hash_link_t *link, uint64_t key)
{
    if (table->count == table->bucket_count) {
        mpool_hash_t grown = {NULL, mpool_max(2 * table->count, FIRST_BUCKETS), table->count};
        grown.buckets = mpool_metadata_alloc(grown.bucket_count * sizeof(mpool_hash_link_t *));
        if (!grown.buckets)
            return false;
        mpool_hash_each(table, insert, &grown);
        mpool_hash_clear(table);
        *table = grown;
    }
    link->key = key;
    insert(link, table);
    table->count++;
    return true;
}

void mpool_hash_remove(mpool_hash_t *table, const mpool_hash_link_t *link)
{
    mpool_hash_link_t **at = bucket_of(table, link->key);
    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    table->count--;
}

mpool_hash_link_t *mpool_hash_find(const mpool_hash_t *table, uint64_t key,
                                   const mpool_hash_link_t *after)
{
    if (table->count == 0)
        return NULL;
    mpool_hash_link_t *link = after ? after->next : *bucket_of(table, key);
    while (link && link->key != key)
        link = link->next;
    return link;
}

void mpool_hash_each(const mpool_hash_t *table, void (*visit)(mpool_hash_link_t *link, void *arg),
                     void *arg)
{
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (mpool_hash_link_t *link = table->buckets[i], *next = NULL; link; link = next) {
            next = link->next;
            visit(link, arg);
        }
    }
}

void mpool_hash_clear(mpool_hash_t *table)
{
    mpool_metadata_free(table->buckets);
    *table = (mpool_hash_t){0};
}
