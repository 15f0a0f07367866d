#include "heap/page_map.h"

#include "util/os.h"

#include <sys/mman.h>

_Atomic(mpool_page_entry_t *) mpool_page_map[MPOOL_PAGE_MAP_ENTRIES];

bool mpool_page_map_add_leaf(const void *address)
{
    size_t size = MPOOL_PAGE_MAP_ENTRIES * sizeof(mpool_page_entry_t);
    mpool_page_entry_t *leaf = mpool_os_map_unhooked(size, 0);
    if (!leaf)
        return false;
    mpool_os_advise_unhooked(leaf, size, MADV_NOHUGEPAGE);
    mpool_page_entry_t *none = NULL;
    if (!atomic_compare_exchange_strong(&mpool_page_map[mpool_page_map_index(address, 1)], &none,
                                        leaf))
        mpool_os_unmap_unhooked(leaf, size);
    return true;
}
