#include "heap/records.h"

#include "util/metadata.h"

#define FIRST_CHUNK (4 * MPOOL_KIB)
#define LARGEST_CHUNK (2 * MPOOL_MIB)

typedef struct mpool_record_chunk {
    struct mpool_record_chunk *older;
    size_t size;
} chunk_t;

/*
 * A chunk leaves one line to the metadata's own header, so that a large one is whole pages. Its end
 * stays unused, since a bad free that races with a span's end may read past that span's record.
 */
void *mpool_records_carve(mpool_records_t *records, size_t lines)
{
    size_t size = lines * MPOOL_CACHE_LINE;
    if (records->left < size) {
        size_t chunk_size =
            records->chunks ? mpool_min(2 * records->chunks->size, LARGEST_CHUNK) : FIRST_CHUNK;
        chunk_t *chunk = mpool_metadata_alloc(chunk_size - MPOOL_CACHE_LINE);
        if (!chunk)
            return NULL;
        *chunk = (chunk_t){records->chunks, chunk_size};
        records->chunks = chunk;
        records->next = (char *)chunk + MPOOL_CACHE_LINE;
        records->left = chunk_size - (2 + MPOOL_RECORD_MOST_LINES) * (size_t)MPOOL_CACHE_LINE;
    }
    records->next += size;
    records->left -= size;
    return records->next - size;
}

void mpool_records_destroy(mpool_records_t *records)
{
    for (chunk_t *chunk = records->chunks, *older = NULL; chunk; chunk = older) {
        older = chunk->older;
        mpool_metadata_free(chunk);
    }
}
