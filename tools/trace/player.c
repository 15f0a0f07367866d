#include "player.h"

#include <mpool/param.h>

static void free_replayed(const block_t *block)
{
    mpool_free(NULL, block->replayed);
}

static bool allocate(blocks_t *blocks, mpool_t *pool, const record_t *record)
{
    void *replayed =
        mpool_alloc(pool, record->size, record->align, record->zeroed ? MPOOL_ALLOC_ZERO : 0);
    if (!replayed)
        return false;
    block_t *block = blocks_insert(blocks, record->pool, record->address);
    free_replayed(block);
    block->replayed = replayed;
    return true;
}

/* The trace can't say how long a block that was refused would have lived, so it goes at once. */
static bool try_again(mpool_t *pool, const record_t *record)
{
    void *replayed = mpool_alloc(pool, record->size, record->align, 0);
    mpool_free(pool, replayed);
    return replayed != NULL;
}

bool player_play(blocks_t *blocks, mpool_t *pool, const record_t *record)
{
    if (record->kind == RECORD_ALLOC)
        return allocate(blocks, pool, record);
    if (record->kind == RECORD_FAILURE)
        return try_again(pool, record);
    if (record->kind == RECORD_POOL_END && blocks->count)
        blocks_remove_pool(blocks, record->pool, free_replayed);
    if (record->kind != RECORD_FREE && record->kind != RECORD_RESIZE)
        return true;
    block_t *block = blocks_find(blocks, record->pool, record->address);
    if (block && record->kind == RECORD_RESIZE) {
        void *resized = mpool_realloc(pool, block->replayed, record->size);
        block->replayed = resized ? resized : block->replayed;
        return resized != NULL;
    }
    if (block) {
        mpool_free(pool, block->replayed);
        blocks_remove(blocks, block);
    }
    return true;
}

void player_silence(void)
{
    mpool_param_set("mpool_base_trace", "");
    mpool_param_set("mpool_base_report", "no");
    mpool_param_set("mpool_base_leak_report", "no");
    mpool_param_set("mpool_base_leak_frames", "0");
    mpool_param_set("mpool_base_debugger", "no");
}
