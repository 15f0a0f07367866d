#include "util/radix.h"

#include "util/metadata.h"

/* The part of a range that falls in one entry, counted from that entry's first key. */
typedef struct {
    uintptr_t first, last;
    bool whole;
} part_t;

static part_t part_in(uintptr_t index, unsigned shift, uintptr_t first, uintptr_t last)
{
    uintptr_t mask = ((uintptr_t)1 << shift) - 1;
    part_t part = {.first = index == first >> shift ? first & mask : 0,
                   .last = index == last >> shift ? last & mask : mask};
    part.whole = part.first == 0 && part.last == mask;
    return part;
}

static mpool_radix_node_t *node_of(uintptr_t entry)
{
    return (mpool_radix_node_t *)(entry - MPOOL_RADIX_NODE);
}

static void add_spare(mpool_radix_t *tree, mpool_radix_node_t *node)
{
    node->next_spare = tree->spare;
    tree->spare = node;
    tree->spare_count++;
}

/* Each end of a range splits at most one entry on each level. */
bool mpool_radix_prepare(mpool_radix_t *tree)
{
    while (tree->spare_count < (1 + tree->promised) * 2 * tree->root_shift / MPOOL_RADIX_BITS) {
        mpool_radix_node_t *node = mpool_metadata_alloc(sizeof *node);
        if (!node)
            return false;
        node->next_made = tree->made;
        tree->made = node;
        add_spare(tree, node);
    }
    return true;
}

static uintptr_t split(mpool_radix_t *tree, uintptr_t entry)
{
    mpool_radix_node_t *node = tree->spare;
    tree->spare = node->next_spare;
    tree->spare_count--;
    /* A spare node is uniform, so it often has the right value already. */
    for (unsigned i = MPOOL_RADIX_ENTRIES; i-- > 0 && MPOOL_LOAD(node->entries[0]) != entry;)
        MPOOL_RELEASE(node->entries[i], entry);
    return (uintptr_t)node + MPOOL_RADIX_NODE;
}

static void merge_if_uniform(mpool_radix_t *tree, mpool_radix_entry_t *entry, uintptr_t value)
{
    mpool_radix_node_t *node = node_of(MPOOL_LOAD(*entry));
    for (unsigned i = 0; i < MPOOL_RADIX_ENTRIES; i++) {
        if (MPOOL_LOAD(node->entries[i]) != value)
            return;
    }
    MPOOL_RELEASE(*entry, value);
    tree->recycled++;
    add_spare(tree, node);
}

static void paint(mpool_radix_t *tree, mpool_radix_entry_t *entries, unsigned shift,
                  uintptr_t first, uintptr_t last, uintptr_t value)
{
    for (uintptr_t i = first >> shift; i <= last >> shift; i++) {
        part_t part = part_in(i, shift, first, last);
        uintptr_t entry = MPOOL_LOAD(entries[i]);
        if (shift == 0 || (part.whole && !(entry & MPOOL_RADIX_NODE))) {
            MPOOL_RELEASE(entries[i], value);
            continue;
        }
        if (!(entry & MPOOL_RADIX_NODE)) {
            entry = split(tree, entry);
            MPOOL_RELEASE(entries[i], entry);
        }
        paint(tree, node_of(entry)->entries, shift - MPOOL_RADIX_BITS, part.first, part.last,
              value);
        if (!(MPOOL_LOAD(node_of(entry)->entries[part.first >> (shift - MPOOL_RADIX_BITS)]) &
              MPOOL_RADIX_NODE))
            merge_if_uniform(tree, &entries[i], value);
    }
}

void mpool_radix_paint(mpool_radix_t *tree, uintptr_t first, uintptr_t last, void *value)
{
    paint(tree, tree->root, tree->root_shift, first, last, (uintptr_t)value);
}

static bool find_other(mpool_radix_entry_t *entries, unsigned shift, uintptr_t first,
                       uintptr_t last, const void *usual, void **other)
{
    for (uintptr_t i = first >> shift; i <= last >> shift; i++) {
        uintptr_t entry = MPOOL_ACQUIRE(entries[i]);
        if (entry == (uintptr_t)usual)
            continue;
        if (shift == 0 || !(entry & MPOOL_RADIX_NODE)) {
            *other = (void *)entry;
            return true;
        }
        part_t part = part_in(i, shift, first, last);
        if (find_other(node_of(entry)->entries, shift - MPOOL_RADIX_BITS, part.first, part.last,
                       usual, other))
            return true;
    }
    return false;
}

bool mpool_radix_find_other(mpool_radix_t *tree, uintptr_t first, uintptr_t last, const void *usual,
                            void **other)
{
    return find_other(tree->root, tree->root_shift, first, last, usual, other);
}

void mpool_radix_destroy(mpool_radix_t *tree)
{
    for (mpool_radix_node_t *node = tree->made, *next = NULL; node; node = next) {
        next = node->next_made;
        mpool_metadata_free(node);
    }
}
