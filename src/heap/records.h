/* Memory for span records: whole cache lines, recycled by size, and freed with the heap. */
#ifndef MPOOL_HEAP_RECORDS_H
#define MPOOL_HEAP_RECORDS_H

#include "util/compiler.h"

#define MPOOL_RECORD_MOST_LINES 10U

/* All zeros is empty. */
typedef struct {
    void *spare[MPOOL_RECORD_MOST_LINES + 1];
    char *next;
    size_t left;
    struct mpool_record_chunk *chunks;
} mpool_records_t;

void *mpool_records_carve(mpool_records_t *records, size_t lines);
void mpool_records_destroy(mpool_records_t *records);

/* A new record is zeroed. A recycled one is as it was left, except for its first word. */
static inline void *mpool_records_take(mpool_records_t *records, size_t lines)
{
    void **record = records->spare[lines];
    if (!record)
        return mpool_records_carve(records, lines);
    records->spare[lines] = *record;
    return record;
}

static inline void mpool_records_give(mpool_records_t *records, void *record, size_t lines)
{
    *(void **)record = records->spare[lines];
    records->spare[lines] = record;
}

#endif
