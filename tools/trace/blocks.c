/* Linear probing, at most half full. Removal closes the gap, so nothing is left of dead blocks. */
#include "blocks.h"

#include "../cli.h"

#include <stdlib.h>

static size_t home_of(const blocks_t *blocks, uint64_t pool, uint64_t address)
{
    uint64_t hash = (address ^ pool << 48) * UINT64_C(0x9e3779b97f4a7c15);
    return (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93) >> 32 & (blocks->capacity - 1);
}

static block_t *probe(const blocks_t *blocks, uint64_t pool, uint64_t address)
{
    size_t at = home_of(blocks, pool, address);
    while (blocks->slots[at].pool &&
           (blocks->slots[at].address != address || blocks->slots[at].pool != pool))
        at = (at + 1) & (blocks->capacity - 1);
    return &blocks->slots[at];
}

block_t *blocks_find(const blocks_t *blocks, uint64_t pool, uint64_t address)
{
    block_t *block = blocks->count ? probe(blocks, pool, address) : NULL;
    return block && block->pool ? block : NULL;
}

static void grow(blocks_t *blocks)
{
    blocks_t old = *blocks;
    blocks->capacity = old.capacity ? 2 * old.capacity : 64;
    blocks->slots = cli_need(calloc(blocks->capacity, sizeof *blocks->slots));
    for (size_t at = 0; at < old.capacity; at++) {
        if (old.slots[at].pool)
            *probe(blocks, old.slots[at].pool, old.slots[at].address) = old.slots[at];
    }
    free(old.slots);
}

block_t *blocks_insert(blocks_t *blocks, uint64_t pool, uint64_t address)
{
    if (2 * blocks->count >= blocks->capacity)
        grow(blocks);
    block_t *block = probe(blocks, pool, address);
    if (!block->pool) {
        *block = (block_t){.pool = pool, .address = address};
        blocks->count++;
    }
    return block;
}

void blocks_remove(blocks_t *blocks, block_t *block)
{
    size_t mask = blocks->capacity - 1;
    size_t gap = (size_t)(block - blocks->slots);
    for (size_t at = (gap + 1) & mask; blocks->slots[at].pool; at = (at + 1) & mask) {
        size_t home = home_of(blocks, blocks->slots[at].pool, blocks->slots[at].address);
        if (((at - home) & mask) >= ((at - gap) & mask)) {
            blocks->slots[gap] = blocks->slots[at];
            gap = at;
        }
    }
    blocks->slots[gap].pool = 0;
    blocks->count--;
}

void blocks_remove_pool(blocks_t *blocks, uint64_t pool, void (*visit)(const block_t *block))
{
    for (size_t at = 0; at < blocks->capacity; at++) {
        while (blocks->slots[at].pool == pool) {
            if (visit)
                visit(&blocks->slots[at]);
            blocks_remove(blocks, &blocks->slots[at]);
        }
    }
}
