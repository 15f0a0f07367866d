#include "history.h"

#include "../cli.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static void raise_to(uint64_t *peak, uint64_t value)
{
    *peak = value > *peak ? value : *peak;
}

static void add_pool(history_t *history, const record_t *record)
{
    if (history->pool_count == history->pool_capacity) {
        history->pool_capacity = 2 * history->pool_capacity + 4;
        history->pools =
            cli_need(realloc(history->pools, history->pool_capacity * sizeof *history->pools));
    }
    history->pools[history->pool_count++] =
        (pool_history_t){.component = cli_need(strdup(record->text)),
                         .hints = cli_need(strdup(record->hints)),
                         .unit = record->unit,
                         .limit = record->limit,
                         .fixed = record->fixed};
}

static size_bin_t *bin_of(pool_history_t *pool, uint64_t size)
{
    if (!pool->bins)
        pool->bins = cli_need(calloc(SIZE_BINS, sizeof *pool->bins));
    return &pool->bins[size > 1 ? 64 - __builtin_clzll(size - 1) : 0];
}

static void count_out(pool_history_t *pool, const block_t *block)
{
    pool->live--;
    pool->asked -= block->size;
    pool->in_use -= block->usable;
    bin_of(pool, block->size)->live--;
}

/* A block may be there already: one that is resized, or whose free came between two traces. */
static void place(history_t *history, pool_history_t *pool, const record_t *record, moment_t now)
{
    block_t *block = blocks_insert(&history->blocks, record->pool, record->address);
    if (block->size)
        count_out(pool, block);
    block->size = record->size;
    block->usable = record->usable;
    size_bin_t *bin = bin_of(pool, block->size);
    bin->calls++;
    raise_to(&bin->peak_live, ++bin->live);
    raise_to(&pool->peak_live, ++pool->live);
    raise_to(&pool->peak_asked, pool->asked += block->size);
    raise_to(&pool->peak_need, pool->in_use += block->usable);
    if (pool->in_use > pool->peak_in_use) {
        pool->peak_in_use = pool->in_use;
        pool->peak = now;
    }
}

static void release(history_t *history, pool_history_t *pool, const record_t *record)
{
    block_t *block = blocks_find(&history->blocks, record->pool, record->address);
    ++*(block ? &pool->frees : &pool->refused);
    if (block) {
        count_out(pool, block);
        blocks_remove(&history->blocks, block);
    }
}

static void note_failure(pool_history_t *pool, const record_t *record, moment_t now)
{
    uint64_t need = pool->in_use + record->size;
    raise_to(&pool->peak_need, need < record->size ? UINT64_MAX : need);
    if (pool->failures++)
        return;
    pool->first_failure = now;
    pool->failed_size = record->size;
    pool->failed_align = record->align;
    pool->failure_text = cli_need(strdup(record->text));
}

static int compare_segments(const void *a, const void *b)
{
    const segment_t *first = a;
    const segment_t *second = b;
    return (first->base > second->base) - (first->base < second->base);
}

static void free_segment(void *segment)
{
    for (hole_t *hole = ((segment_t *)segment)->holes, *next = NULL; hole; hole = next) {
        next = hole->next;
        free(hole);
    }
    free(segment);
}

static bool change_segment(pool_history_t *pool, const record_t *record)
{
    segment_t key = {.base = record->address, .size = record->size};
    segment_t **found = tfind(&key, &pool->segments, compare_segments);
    segment_t *segment = found ? *found : NULL;
    if (record->kind == RECORD_PUNCH) {
        if (!segment || record->offset + record->size > segment->size ||
            segment->punched + record->size > segment->size)
            return false;
        hole_t *hole = cli_need(malloc(sizeof *hole));
        *hole = (hole_t){record->offset, record->size, segment->holes};
        segment->holes = hole;
        segment->punched += record->size;
        pool->reserved -= record->size;
        return true;
    }
    if (segment) {
        pool->unmaps++;
        pool->reserved -= segment->size - segment->punched;
        tdelete(segment, &pool->segments, compare_segments);
        free_segment(segment);
    }
    if (record->kind == RECORD_MAP) {
        segment = cli_need(malloc(sizeof *segment));
        *segment = key;
        cli_need(tsearch(segment, &pool->segments, compare_segments));
        pool->maps++;
        raise_to(&pool->peak_reserved, pool->reserved += record->size);
    }
    return true;
}

bool history_step(history_t *history, reader_t *reader, record_t *record)
{
    if (!reader_next(reader, record))
        return false;
    if (record->kind == RECORD_POOL) {
        add_pool(history, record);
        return true;
    }
    pool_history_t *pool = &history->pools[record->pool - 1];
    moment_t now = {reader->records, reader->time};
    if (pool->ended)
        return reader_fail(reader, "a pool is used after its end");
    if (record->kind >= RECORD_ALLOC) {
        pool->first_call = pool->allocations + pool->failures ? pool->first_call : now.time;
        pool->last_call = now.time;
    }
    if (record->kind == RECORD_ALLOC || record->kind == RECORD_RESIZE) {
        ++*(record->kind == RECORD_ALLOC ? &pool->allocations : &pool->resizes);
        place(history, pool, record, now);
    } else if (record->kind == RECORD_FREE) {
        release(history, pool, record);
    } else if (record->kind == RECORD_FAILURE) {
        note_failure(pool, record, now);
    } else if (record->kind == RECORD_POOL_END) {
        pool->ended = true;
        if (pool->live)
            blocks_remove_pool(&history->blocks, record->pool, NULL);
    } else if (!change_segment(pool, record)) {
        return reader_fail(reader, "a hole lies in no segment");
    }
    return true;
}

bool history_read(history_t *history, reader_t *reader)
{
    for (record_t record; history_step(history, reader, &record);)
        continue;
    reader_warn_if_cut(reader);
    return !reader->damaged;
}

static const segment_t **next_listed;

static void collect(const void *node, VISIT order, int depth)
{
    (void)depth;
    if (order == postorder || order == leaf)
        *next_listed++ = *(const segment_t *const *)node;
}

const segment_t **history_segments(const pool_history_t *pool, size_t *count)
{
    *count = pool->maps - pool->unmaps;
    const segment_t **list = cli_need(calloc(*count + 1, sizeof(const segment_t *)));
    next_listed = list;
    twalk(pool->segments, collect);
    return list;
}

void history_destroy(history_t *history)
{
    for (size_t i = 0; i < history->pool_count; i++) {
        pool_history_t *pool = &history->pools[i];
        tdestroy(pool->segments, free_segment);
        free(pool->component);
        free(pool->hints);
        free(pool->failure_text);
        free(pool->bins);
    }
    free(history->pools);
    free(history->blocks.slots);
    *history = (history_t){0};
}
