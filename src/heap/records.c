#include "heap/records.h"

#include "util/os.h"

#define FIRST_CHUNK (2 * MPOOL_KIB)
#define LARGEST_CHUNK (2 * MPOOL_MIB)

typedef struct mpool_record_chunk {
    struct mpool_record_chunk *older;
    size_t size;
} chunk_t;

void *mpool_records_carve(mpool_records_t *records, size_t lines)
{
    size_t size = lines * MPOOL_CACHE_LINE;
    if (records->left < size) {
        size_t chunk_size =
            records->chunks ? mpool_min(2 * records->chunks->size, LARGEST_CHUNK) : FIRST_CHUNK;
        chunk_t *chunk = mpool_os_table_alloc(chunk_size);
        if (!chunk)
            return NULL;
        *chunk = (chunk_t){records->chunks, chunk_size};
        size_t header = mpool_round_up((uintptr_t)(chunk + 1), MPOOL_CACHE_LINE) - (uintptr_t)chunk;
        records->chunks = chunk;
        records->next = (char *)chunk + header;
        records->left = chunk_size - header;
    }
    records->next += size;
    records->left -= size;
    return records->next - size;
}

void mpool_records_destroy(mpool_records_t *records)
{
    for (chunk_t *chunk = records->chunks, *older = NULL; chunk; chunk = older) {
        older = chunk->older;
        mpool_os_table_free(chunk, chunk->size);
    }
}
