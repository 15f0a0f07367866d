/* Blocks that OpenSHMEM itself gives from other memory, such as a network card's, for a hint. */
#ifndef MPOOL_BRIDGE_SHMEM_HINTED_H
#define MPOOL_BRIDGE_SHMEM_HINTED_H

#include <stdbool.h>
#include <stddef.h>

/* Collective. NULL if `function` is absent, fails, or only gives of the ordinary heap, in this
 * range. */
void *mpool_hinted_alloc(const char *function, size_t size, long hints, const char *heap_start,
                         const char *heap_end);

/* False for any other block. */
bool mpool_hinted_free(void *block);
bool mpool_hinted_realloc(void *block, size_t size, void **resized);

#endif
