#include "../cli.h"
#include "commands.h"
#include "player.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BAR_WIDTH 40
#define RECORDS_PER_LOOK 1024

typedef struct {
    uint64_t calls, failures, first_failed_record;
    char *first_failure;
    double nanoseconds;
} outcome_t;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void show_progress(const reader_t *reader, int *shown)
{
    uint64_t position = reader_position(reader);
    int percent = position < reader->file_size ? (int)(100 * position / reader->file_size) : 100;
    if (percent != *shown)
        fprintf(stderr, "\r[%-*.*s] %3d%%", BAR_WIDTH, percent * BAR_WIDTH / 100,
                "########################################", percent);
    *shown = percent;
}

static outcome_t play_all(reader_t *reader, uint64_t only, mpool_t *pool)
{
    outcome_t outcome = {.nanoseconds = -now()};
    blocks_t blocks = {0};
    bool on_terminal = isatty(STDERR_FILENO);
    int shown = -1;
    for (record_t record; reader_next(reader, &record);) {
        if (on_terminal && reader->records % RECORDS_PER_LOOK == 1)
            show_progress(reader, &shown);
        if (only && record.pool != only)
            continue;
        outcome.calls += record.kind >= RECORD_ALLOC;
        if (!player_play(&blocks, pool, &record) && outcome.failures++ == 0) {
            outcome.first_failure = cli_need(strdup(mpool_last_error()));
            outcome.first_failed_record = outcome.calls;
        }
    }
    outcome.nanoseconds += now();
    if (shown >= 0)
        fprintf(stderr, "\r%*s\r", BAR_WIDTH + 7, "");
    free(blocks.slots);
    return outcome;
}

static void print_outcome(const outcome_t *outcome, mpool_t *pool)
{
    mpool_stats_t stats = {.struct_size = sizeof stats};
    mpool_get_stats(pool, &stats);
    printf("Replayed %" PRIu64 " calls on a %s pool in %s, reading the trace included\n",
           outcome->calls, mpool_component_name(pool), cli_time(outcome->nanoseconds).text);
    printf("  peaks     %s in use or cached, %s reserved\n", cli_size(stats.peak).text,
           cli_size(stats.peak_reserved).text);
    printf("  segments  %" PRIu64 " asked for, %" PRIu64 " given back\n", stats.source_maps,
           stats.source_unmaps);
    printf("  failures  %" PRIu64 "\n", outcome->failures);
    if (outcome->failures)
        printf("  first failure at call %" PRIu64 ": %s\n", outcome->first_failed_record,
               outcome->first_failure);
}

int trace_replay(reader_t *reader, uint64_t pool, const char *hints)
{
    mpool_t *target = NULL;
    player_silence();
    if (mpool_init() != MPOOL_OK || mpool_create(hints, NULL, &target) != MPOOL_OK)
        return cli_fail(EXIT_FAILURE, "%s", mpool_last_error());
    outcome_t outcome = play_all(reader, pool, target);
    reader_warn_if_cut(reader);
    bool read = !reader->damaged && trace_has_pool(reader, pool);
    if (read)
        print_outcome(&outcome, target);
    free(outcome.first_failure);
    mpool_destroy(target, MPOOL_DESTROY_FORCE);
    mpool_finalize();
    return read && !outcome.failures ? EXIT_SUCCESS : EXIT_FAILURE;
}
