/* Stands in for metadata.c under a sanitizer, which finds far more in its own allocator's blocks.
 */
#include "util/metadata.h"

#include <stdlib.h>

void *mpool_metadata_alloc(size_t size)
{
    void *record = NULL;
    return posix_memalign(&record, MPOOL_CACHE_LINE, size) == 0 ? memset(record, 0, size) : NULL;
}

void mpool_metadata_free(void *record)
{
    free(record);
}
