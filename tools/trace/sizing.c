#include "sizing.h"

#include "../cli.h"
#include "player.h"

#include <inttypes.h>
#include <mpool/heap.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define PAGE UINT64_C(4096)
#define LARGEST_NEED (UINT64_C(1) << 45)
#define LARGEST_UNIT (UINT64_C(1) << 30)
/* Trial memory has a set place within this, so that aligned blocks fare the same in each run. */
#define PERIOD (UINT64_C(2) << 20)

/* What is tried, in 32nds of the peak. */
static const unsigned shares[] = {32, 34, 36, 40, 44, 48, 56, 64, 96, 128, 512};
#define SHARES (sizeof shares / sizeof *shares)
/* Then, since large alignments can need far more, 1, 2 and 4 times the traced reserve. */
#define ROUNDS (SHARES + 3)

typedef struct {
    uint64_t size; /* 0 if the pool is not on trial */
    mpool_t *pool;
    void *range;
    bool failed;
} trial_t;

static size_t next_granularity;

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

static void *reserve(size_t size)
{
    void *range = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return range == MAP_FAILED ? NULL : range;
}

/* No more aligned than it must be, since a real source promises no more. */
static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    (void)arg;
    segment->handle = reserve(segment->size + segment->align + PERIOD);
    uint64_t lowest = round_up((uintptr_t)segment->handle, PERIOD) + segment->align % PERIOD;
    segment->base = (void *)round_up(lowest, segment->align);
    return segment->handle ? MPOOL_OK : MPOOL_FAIL(MPOOL_ERR_SYSTEM, "no addresses are left");
}

static void unmap(void *arg, const mpool_segment_t *segment)
{
    (void)arg;
    munmap(segment->handle, segment->size + segment->align + PERIOD);
}

static mpool_status_t copy_nothing(void *arg, void *to, const void *from, size_t size)
{
    (void)arg, (void)to, (void)from, (void)size;
    return MPOOL_OK;
}

static mpool_status_t zero_nothing(void *arg, void *block, size_t size)
{
    return copy_nothing(arg, block, NULL, size);
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    if (mpool_request_options(request)->base)
        return mpool_heap_over_range(request, module);
    mpool_source_t source = {.struct_size = sizeof source,
                             .flags = MPOOL_SOURCE_ALIGNS,
                             .granularity = next_granularity,
                             .map = map,
                             .unmap = unmap,
                             .copy = copy_nothing,
                             .zero = zero_nothing};
    return mpool_heap_create(request, &source, module);
}

static bool start_mpool(void)
{
    static const mpool_option_t hints[] = {MPOOL_HEAP_HINTS, {0}};
    static const mpool_component_t phantom = {MPOOL_COMPONENT("phantom", "Addresses alone", 0),
                                              .flags = MPOOL_COMPONENT_TAKES_RANGE, .hints = hints,
                                              .create = create};
    static bool registered;
    player_silence();
    mpool_param_set("mpool", "");
    mpool_param_set("mpool_base_component_path", "");
    registered = registered || mpool_component_register(&phantom) == MPOOL_OK;
    return (registered && mpool_init() == MPOOL_OK) ||
           cli_fail(false, "warning: no size can be tried: %s", mpool_last_error());
}

static void open_trial(trial_t *trial, const pool_history_t *traced, uint64_t traced_base)
{
    char hints[64];
    snprintf(hints, sizeof hints, "mpool=phantom,size=%" PRIu64, trial->size);
    mpool_options_t options = {.struct_size = sizeof options};
    if (traced->fixed && (trial->range = reserve(trial->size + PERIOD)))
        options = (mpool_options_t){.struct_size = sizeof options,
                                    .base = (char *)trial->range +
                                            (traced_base - (uintptr_t)trial->range) % PERIOD,
                                    .size = trial->size,
                                    .copy = copy_nothing,
                                    .zero = zero_nothing};
    next_granularity = traced->unit > PAGE ? traced->unit : PAGE;
    trial->failed =
        (traced->fixed && !trial->range) || mpool_create(hints, &options, &trial->pool) != MPOOL_OK;
}

static void close_trial(trial_t *trial)
{
    if (trial->pool)
        mpool_destroy(trial->pool, MPOOL_DESTROY_FORCE);
    if (trial->range)
        munmap(trial->range, trial->size + PERIOD);
    trial->pool = trial->range = NULL;
}

static void run_trials(const history_t *history, reader_t *reader, trial_t *trials, size_t running)
{
    blocks_t blocks = {0};
    reader_rewind(reader);
    for (record_t record;
         running && reader_next(reader, &record) && record.pool <= history->pool_count;) {
        trial_t *trial = &trials[record.pool - 1];
        const pool_history_t *traced = &history->pools[record.pool - 1];
        if (!trial->size || trial->failed)
            continue;
        if (traced->fixed && traced->unit && record.kind >= RECORD_ALLOC) {
            record.size = round_up(record.size, traced->unit);
            record.align = record.align > traced->unit ? record.align : traced->unit;
        }
        if (!trial->pool && record.kind != RECORD_POOL)
            open_trial(trial, traced, record.kind == RECORD_MAP ? record.address : 0);
        if (!trial->failed && (record.kind != RECORD_POOL_END || traced->live))
            trial->failed = !player_play(&blocks, trial->pool, &record);
        if (trial->failed || record.kind == RECORD_POOL_END) {
            close_trial(trial);
            running--;
        }
    }
    for (size_t i = 0; i < history->pool_count; i++)
        close_trial(&trials[i]);
    free(blocks.slots);
}

/* Rounded to whole segments, and to a figure that is easy to type. */
static uint64_t size_to_try(const pool_history_t *pool, size_t round)
{
    if (!pool->peak_need || pool->peak_need > LARGEST_NEED || pool->unit > LARGEST_UNIT)
        return 0;
    uint64_t size = round < SHARES ? round_up(pool->peak_need, 32) / 32 * shares[round]
                                   : pool->peak_reserved << (round - SHARES);
    if (round >= SHARES && pool->peak_reserved > LARGEST_NEED)
        return 0;
    uint64_t step = pool->unit > PAGE ? pool->unit : PAGE;
    while (step * 64 < size)
        step *= 2;
    return round_up(size, step);
}

uint64_t *sizing_find(const history_t *history, reader_t *reader, uint64_t only)
{
    uint64_t *sizes = cli_need(calloc(history->pool_count + 1, sizeof *sizes));
    if (!start_mpool())
        return sizes;
    trial_t *trials = cli_need(calloc(history->pool_count + 1, sizeof *trials));
    for (size_t round = 0; round < ROUNDS; round++) {
        size_t running = 0;
        for (size_t i = 0; i < history->pool_count; i++) {
            /* A heap with no room to spare keeps emptying its caches, which is no size to advise.
             */
            bool wanted =
                (!only || only == i + 1) && !sizes[i] && (round > 0 || history->pools[i].fixed);
            trials[i] = (trial_t){.size = wanted ? size_to_try(&history->pools[i], round) : 0};
            running += trials[i].size > 0;
        }
        run_trials(history, reader, trials, running);
        for (size_t i = 0; i < history->pool_count; i++)
            sizes[i] = trials[i].size && !trials[i].failed ? trials[i].size : sizes[i];
    }
    free(trials);
    mpool_finalize();
    return sizes;
}
