/* The live blocks of a trace: a hash table by pool and address. All zeros is empty. */
#ifndef MPOOL_TOOLS_TRACE_BLOCKS_H
#define MPOOL_TOOLS_TRACE_BLOCKS_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t pool; /* 0 in a vacant slot */
    uint64_t address;
    uint64_t size;
    union {
        uint64_t usable;
        void *replayed;
    };
} block_t;

typedef struct {
    block_t *slots;
    size_t capacity, count;
} blocks_t;

block_t *blocks_find(const blocks_t *blocks, uint64_t pool, uint64_t address);

/* The block at this address; a new one has size 0. */
block_t *blocks_insert(blocks_t *blocks, uint64_t pool, uint64_t address);
void blocks_remove(blocks_t *blocks, block_t *block);

/* Removes each block of a pool, after showing it to `visit`, which may be NULL. */
void blocks_remove_pool(blocks_t *blocks, uint64_t pool, void (*visit)(const block_t *block));

#endif
