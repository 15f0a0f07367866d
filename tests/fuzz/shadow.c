/* The input is a list of calls on a shadow allocator, checked against a plain list of blocks. */
#include "fuzz.h"

#include <mpool/shadow.h>

#define MOST_BLOCKS 256

typedef struct {
    uint64_t index, count, align;
} block_t;

static block_t blocks[MOST_BLOCKS + 1]; /* by index; one of count 0 ends them, at the range's end */
static size_t live;
static const uint8_t *input, *input_end;

static uint8_t next_byte(void)
{
    return input < input_end ? *input++ : 0;
}

/* Mostly small, but of any magnitude, and near 2^64 too. */
static uint64_t next_number(void)
{
    uint64_t number = next_byte();
    uint8_t shape = next_byte();
    if (shape == 255)
        return UINT64_MAX - number % 2;
    uint64_t scale = UINT64_C(1) << (shape & 63U);
    return shape < 128 ? number + 256U * (shape % 4) : number * scale + shape / 64 % 2;
}

static size_t find(uint64_t index)
{
    size_t at = 0;
    while (at < live && blocks[at].index < index)
        at++;
    return at;
}

static uint64_t end_before(size_t at)
{
    return at ? blocks[at - 1].index + blocks[at - 1].count : 0;
}

static bool anything_fits(uint64_t count, uint64_t align)
{
    for (size_t at = 0; at <= live; at++) {
        uint64_t gap = blocks[at].index - end_before(at);
        if (gap >= count && gap - count >= (-end_before(at) & (align - 1)))
            return true;
    }
    return false;
}

static void check_new_block(mpool_status_t status, block_t block)
{
    REQUIRE(status == (anything_fits(block.count, block.align) ? MPOOL_OK : MPOOL_ERR_NO_MEMORY));
    if (status != MPOOL_OK)
        return;
    size_t at = find(block.index);
    REQUIRE(block.index % block.align == 0 && block.index >= end_before(at));
    REQUIRE(block.index < blocks[at].index && block.count <= blocks[at].index - block.index);
    memmove(&blocks[at + 1], &blocks[at], (++live - at) * sizeof block);
    blocks[at] = block;
}

static void resize(mpool_shadow_t *shadow, size_t at, uint64_t count)
{
    block_t block = {0, count, blocks[at].align};
    bool in_place = false;
    mpool_status_t status =
        mpool_shadow_realloc(shadow, count, blocks[at].index, &block.index, &in_place);
    REQUIRE(in_place == (count <= blocks[at + 1].index - blocks[at].index));
    if (in_place)
        blocks[at].count = count;
    else
        check_new_block(status, block);
}

static void release(mpool_shadow_t *shadow, uint64_t index)
{
    size_t at = find(index);
    bool known = at < live && blocks[at].index == index;
    REQUIRE(mpool_shadow_size(shadow, index) == (known ? blocks[at].count : 0));
    REQUIRE(mpool_shadow_free(shadow, index) == (known ? MPOOL_OK : MPOOL_ERR_BAD_POINTER));
    if (known)
        memmove(&blocks[at], &blocks[at + 1], (live-- - at) * sizeof blocks[0]);
}

static void step(mpool_shadow_t *shadow)
{
    uint8_t call = next_byte();
    uint64_t number = next_number();
    uint64_t count = number + !number;
    size_t at = live ? next_byte() % live : 0;
    if (call % 8 < 3 && live < MOST_BLOCKS) {
        block_t block = {0, count, UINT64_C(1) << (call % 8 ? 0 : next_byte() % 64)};
        mpool_status_t status = mpool_shadow_alloc(shadow, count, block.align, &block.index);
        check_new_block(status, block);
    } else if (call % 8 == 3 && live && live < MOST_BLOCKS) {
        resize(shadow, at, count);
    } else if (call % 8 == 4) {
        bool fits = count <= UINT64_MAX - blocks[live].index;
        REQUIRE(mpool_shadow_grow(shadow, count) == (fits ? MPOOL_OK : MPOOL_ERR_INVALID));
        blocks[live].index += fits ? count : 0;
    } else {
        release(shadow, blocks[at].index + (call % 8 == 5 ? number : 0));
    }
}

static bool check_run(uint64_t index, uint64_t count, bool allocated, void *seen)
{
    size_t at = allocated ? (*(size_t *)seen)++ : *(size_t *)seen;
    REQUIRE(allocated ? index == blocks[at].index && count == blocks[at].count
                      : index == end_before(at) && count == blocks[at].index - index);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input = data;
    input_end = data + size;
    live = 0;
    blocks[0] = (block_t){.index = next_number() | 1};
    mpool_shadow_t *shadow = NULL;
    REQUIRE(mpool_shadow_create(blocks[0].index, &shadow) == MPOOL_OK);
    while (input < input_end)
        step(shadow);
    size_t seen = 0;
    REQUIRE(mpool_shadow_walk(shadow, check_run, &seen) == MPOOL_OK && seen == live);
    REQUIRE(mpool_shadow_destroy(shadow) == live);
    return 0;
}
