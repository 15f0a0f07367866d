#include "hinted.h"

#include <dlfcn.h>
#include <pshmem.h>
#include <stdlib.h>

/* Collective calls come from one thread at a time, and such memory holds few blocks. */
typedef struct hinted {
    struct hinted *next;
    void *block;
} hinted_t;

static hinted_t *blocks;

static hinted_t **link_to(const void *block)
{
    hinted_t **link = &blocks;
    while (*link && (*link)->block != block)
        link = &(*link)->next;
    return link;
}

void *mpool_hinted_alloc(const char *function, size_t size, long hints, const char *heap_start,
                         const char *heap_end)
{
    void *(*own)(size_t, long) = __extension__(void *(*)(size_t, long)) dlsym(RTLD_NEXT, function);
    char *block = own ? own(size, hints) : NULL;
    if (!block)
        return NULL;
    hinted_t *hinted = block < heap_start || block >= heap_end ? malloc(sizeof *hinted) : NULL;
    if (!hinted) {
        pshmem_free(block);
        return NULL;
    }
    *hinted = (hinted_t){blocks, block};
    blocks = hinted;
    return block;
}

bool mpool_hinted_free(void *block)
{
    hinted_t **link = link_to(block);
    hinted_t *hinted = *link;
    if (!hinted)
        return false;
    *link = hinted->next;
    free(hinted);
    pshmem_free(block);
    return true;
}

bool mpool_hinted_realloc(void *block, size_t size, void **resized)
{
    hinted_t *hinted = *link_to(block);
    if (hinted && (*resized = pshmem_realloc(block, size)))
        hinted->block = *resized;
    return hinted != NULL;
}
