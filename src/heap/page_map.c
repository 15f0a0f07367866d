#include "heap/page_map.h"

#include "util/os.h"

#include <sys/mman.h>

_Atomic(mpool_page_entry_t *) mpool_page_map[MPOOL_PAGE_MAP_ENTRIES];

#define LEAF_SIZE (MPOOL_PAGE_MAP_ENTRIES * sizeof(mpool_page_entry_t))

static _Atomic(mpool_page_entry_t *) spare_leaf;

mpool_page_entry_t *mpool_page_map_reserve(void)
{
    mpool_page_entry_t *leaf = atomic_exchange(&spare_leaf, NULL);
    if (!leaf && (leaf = mpool_os_map_unhooked(LEAF_SIZE, 0)))
        mpool_os_advise_unhooked(leaf, LEAF_SIZE, MADV_NOHUGEPAGE);
    return leaf;
}

void mpool_page_map_use_reserved(const void *address, mpool_page_entry_t *leaf)
{
    if (!atomic_compare_exchange_strong(&mpool_page_map[mpool_page_map_index(address, 1)],
                                        &(mpool_page_entry_t *){NULL}, leaf) &&
        (leaf = atomic_exchange(&spare_leaf, leaf)))
        mpool_os_unmap_unhooked(leaf, LEAF_SIZE);
}

bool mpool_page_map_add_leaf(const void *address)
{
    mpool_page_entry_t *leaf = mpool_page_map_reserve();
    if (leaf)
        mpool_page_map_use_reserved(address, leaf);
    return leaf != NULL;
}
