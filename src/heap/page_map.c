#include "heap/page_map.h"

#include "heap/cache.h"
#include "util/os.h"

#include <sys/mman.h>

_Atomic(mpool_page_entry_t *) mpool_page_map[MPOOL_PAGE_MAP_LEAVES];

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
    if (!atomic_compare_exchange_strong(&mpool_page_map[mpool_page_map_leaf(address)],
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

static size_t mapped_bytes(const mpool_span_t *span)
{
    return (span->blocks - 1U) * span->size + 1;
}

void mpool_page_map_add(mpool_span_t *span)
{
    const mpool_arena_t *arena = span->segment->arena;
    uint8_t near_slot = (uint8_t)(arena->heap->is_direct ? mpool_near_slot(arena->slot) : 0);
    for (size_t offset = 0; offset < mapped_bytes(span); offset += MPOOL_PAGE) {
        mpool_page_entry_t *entry = mpool_page_map_entry(span->start + offset);
        mpool_state_t *states = mpool_span_state_at(span, offset);
        MPOOL_STORE(entry->state_shift, span->state_shift);
        MPOOL_STORE(entry->near_slot, near_slot);
        MPOOL_STORE(entry->bin_offset, (uint16_t)(span->size_class * sizeof(mpool_bin_t)));
        MPOOL_STORE(entry->span_offset, (uint32_t)((char *)states - (char *)span));
        MPOOL_RELEASE(entry->states, states);
    }
}

void mpool_page_map_remove(const mpool_span_t *span)
{
    for (size_t offset = 0; offset < mapped_bytes(span); offset += MPOOL_PAGE)
        MPOOL_RELEASE(mpool_page_map_entry(span->start + offset)->states, NULL);
}
