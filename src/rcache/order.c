#include "rcache/order.h"

#include "util/metadata.h"

static void put_at(mpool_order_t *order, size_t index, mpool_order_entry_t entry)
{
    order->entries[index] = entry;
    entry.region->order_index = index;
}

/* Fills the hole at `index` with the entry, moving the hole up or down first as needed. */
static void sift(mpool_order_t *order, size_t index, mpool_order_entry_t entry)
{
    const mpool_order_entry_t *entries = order->entries;
    for (; index > 0 && entries[(index - 1) / 2].used > entry.used; index = (index - 1) / 2)
        put_at(order, index, entries[(index - 1) / 2]);
    for (size_t child; (child = 2 * index + 1) < order->count; index = child) {
        child += child + 1 < order->count && entries[child + 1].used < entries[child].used;
        if (entries[child].used >= entry.used)
            break;
        put_at(order, index, entries[child]);
    }
    put_at(order, index, entry);
}

bool mpool_order_add(mpool_order_t *order, mpool_region_t *region, uint64_t used)
{
    if (order->count == order->capacity) {
        size_t capacity = 2 * order->capacity + 64;
        mpool_order_entry_t *entries = mpool_metadata_grow(
            order->entries, order->count * sizeof *entries, capacity * sizeof *entries);
        if (!entries)
            return false;
        order->entries = entries;
        order->capacity = capacity;
    }
    order->count++;
    sift(order, order->count - 1, (mpool_order_entry_t){used, region});
    return true;
}

void mpool_order_update(mpool_order_t *order, mpool_region_t *region, uint64_t used)
{
    sift(order, region->order_index, (mpool_order_entry_t){used, region});
}

void mpool_order_remove(mpool_order_t *order, const mpool_region_t *region)
{
    if (region->order_index != --order->count)
        sift(order, region->order_index, order->entries[order->count]);
}
