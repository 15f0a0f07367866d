#include "../cli.h"
#include "commands.h"
#include "sizing.h"

#include <inttypes.h>
#include <stdlib.h>

#define BAR_WIDTH 30

static struct {
    uint64_t traces, allocations, failures, peak_in_use, peak_reserved, largest_size;
} totals;

bool trace_has_pool(const reader_t *reader, uint64_t pool)
{
    return pool <= reader->pools ||
           cli_fail(false, "%s has %" PRIu64 " pools, and no pool %" PRIu64 "; `report` lists them",
                    reader->path, reader->pools, pool);
}

static void print_advice(const pool_history_t *pool, uint64_t size, FILE *out)
{
    int power = 0;
    for (; size && size % 1024 == 0; power++)
        size /= 1024;
    if (size)
        fprintf(out, "  size=%" PRIu64 "%c would have sufficed%s\n", size, " KMGTPE"[power],
                pool -> failures ? " for these calls; the program may have gone on to ask for more"
                                 : "");
    else if (pool->peak_need)
        fprintf(out, "  no size= was found that suffices; at least %s is needed\n",
                cli_size(pool->peak_need).text);
}

static void print_histogram(const size_bin_t *bins, FILE *out)
{
    uint64_t most = 1;
    for (int bin = 0; bin < SIZE_BINS; bin++)
        most = bins[bin].calls > most ? bins[bin].calls : most;
    fprintf(out, "\n  %12s %12s %12s\n", "Size up to", "Requests", "Most live");
    for (int bin = 0; bin < SIZE_BINS; bin++) {
        if (bins[bin].calls)
            fprintf(out, "  %12s %12" PRIu64 " %12" PRIu64 "  %.*s\n",
                    cli_size(UINT64_C(1) << bin).text, bins[bin].calls, bins[bin].peak_live,
                    (int)((bins[bin].calls * BAR_WIDTH + most - 1) / most),
                    "##############################");
    }
}

static void print_pool(const pool_history_t *pool, uint64_t size, FILE *out)
{
    fprintf(out,
            "  calls     %" PRIu64 " allocations, %" PRIu64 " frees, %" PRIu64
            " resizes in place, %" PRIu64 " failures, %" PRIu64 " frees of no block\n",
            pool->allocations, pool->frees, pool->resizes, pool->failures, pool->refused);
    fprintf(out, "  peaks     %s in use at %s, %s asked for, %s reserved, %" PRIu64 " blocks\n",
            cli_size(pool->peak_in_use).text, cli_time((double)pool->peak.time).text,
            cli_size(pool->peak_asked).text, cli_size(pool->peak_reserved).text, pool->peak_live);
    fprintf(out, "  segments  %" PRIu64 " taken, %" PRIu64 " given back\n", pool->maps,
            pool->unmaps);
    fprintf(out, "  left      %" PRIu64 " blocks, %s\n", pool->live, cli_size(pool->asked).text);
    if (pool->failures)
        fprintf(out, "  first failure at %s: %s\n", cli_time((double)pool->first_failure.time).text,
                pool->failure_text);
    print_advice(pool, size, out);
    if (pool->bins)
        print_histogram(pool->bins, out);
}

static void add_to_totals(const pool_history_t *pool, uint64_t size)
{
    totals.allocations += pool->allocations;
    totals.failures += pool->failures;
    totals.peak_in_use += pool->peak_in_use;
    totals.peak_reserved += pool->peak_reserved;
    totals.largest_size = size > totals.largest_size ? size : totals.largest_size;
}

void trace_report_totals(FILE *out)
{
    if (totals.traces < 2)
        return;
    fprintf(out,
            "\nAll %" PRIu64 " traces\n  calls     %" PRIu64 " allocations, %" PRIu64
            " failures\n  peaks     %s in use and %s reserved, added up\n",
            totals.traces, totals.allocations, totals.failures, cli_size(totals.peak_in_use).text,
            cli_size(totals.peak_reserved).text);
    print_advice(&(pool_history_t){.failures = totals.failures}, totals.largest_size, out);
}

int trace_report(reader_t *reader, uint64_t pool, FILE *out)
{
    history_t history = {0};
    if (!history_read(&history, reader) || !trace_has_pool(reader, pool)) {
        history_destroy(&history);
        return EXIT_FAILURE;
    }
    fprintf(out, "%s: %s, pid %" PRIu64, reader->path, reader->program, reader->pid);
    if (reader->rank >= 0)
        fprintf(out, ", rank %" PRId64, reader->rank);
    fprintf(out, ", %" PRIu64 " records in %s%s\n", reader->records,
            cli_time((double)reader->time).text, reader->complete ? "" : ", cut off");
    uint64_t *sizes = sizing_find(&history, reader, pool);
    for (size_t i = 0; i < history.pool_count; i++) {
        if (pool && pool != i + 1)
            continue;
        fprintf(out, "\nPool %zu: %s '%s'\n", i + 1, history.pools[i].component,
                history.pools[i].hints);
        print_pool(&history.pools[i], sizes[i], out);
        add_to_totals(&history.pools[i], sizes[i]);
    }
    totals.traces++;
    if (!history.pool_count)
        fputs("\nThe program made no pool.\n", out);
    free(sizes);
    history_destroy(&history);
    return reader->damaged ? EXIT_FAILURE : EXIT_SUCCESS;
}
