/* The summary as a table, and as JSON. */
#include "base/summary.h"
#include "util/error.h"
#include "util/number.h"
#include "util/wait.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *key, *label;
} figures[MPOOL_FIGURES] = {{"resident", "Resident"},        {"private", "  private data"},
                            {"served", "  served by mpool"}, {"huge", "  in huge pages"},
                            {"in_use", "In use in pools"},   {"reserved", "Reserved by pools"},
                            {"spilled", "  in other memory"}};

/*
 * The largest reserve, which had room for the gaps too, and at least an eighth more than was used.
 * A reserve of over twice that was taken up front, and says nothing of the need.
 */
static uint64_t advised_size(const mpool_summary_t *summary)
{
    uint64_t most = summary->bytes[MPOOL_FIGURE_IN_USE][MPOOL_MOST];
    uint64_t reserve = mpool_min(summary->bytes[MPOOL_FIGURE_RESERVED][MPOOL_MOST], 2 * most);
    return mpool_round_up(mpool_max(most + most / 8, reserve), 4 * MPOOL_MIB);
}

typedef struct {
    char text[128];
} cell_t;

static cell_t extreme(const mpool_summary_t *summary, int figure, int order)
{
    cell_t cell;
    const char *host = summary->sums.host[figure][order];
    snprintf(cell.text, sizeof cell.text, "%10s (%" PRIu64 " on %.*s)",
             mpool_format_size(summary->bytes[figure][order]).text, summary->rank[figure][order],
             (int)strcspn(host, "."), host);
    return cell;
}

static void print_table(const mpool_summary_t *summary)
{
    int width = 0;
    for (int figure = 0; figure < MPOOL_FIGURES; figure++)
        width = (int)mpool_max((size_t)width,
                               mpool_max(strlen(extreme(summary, figure, MPOOL_LEAST).text),
                                         strlen(extreme(summary, figure, MPOOL_MOST).text)));
    fprintf(stderr, "mpool: peak memory of %d rank%s\n%-18s %-*s %10s %-*s %10s\n", summary->ranks,
            summary->ranks == 1 ? "" : "s", "", width, "     Least (rank)", "Median", width,
            "      Most (rank)", "Total");
    for (int figure = 0; figure < MPOOL_FIGURES; figure++)
        fprintf(stderr, "%-18s %-*s %10s %-*s %10s\n", figures[figure].label, width,
                extreme(summary, figure, MPOOL_LEAST).text,
                mpool_format_size(summary->bytes[figure][MPOOL_MEDIAN]).text, width,
                extreme(summary, figure, MPOOL_MOST).text,
                mpool_format_size(summary->sums.bytes[figure]).text);
    if (advised_size(summary))
        fprintf(stderr, "size=%" PRIu64 "M would hold each rank%s.\n",
                advised_size(summary) / MPOOL_MIB,
                summary->sums.bytes[MPOOL_FIGURE_SPILLED] ? ", where the memory has room for that"
                                                          : "");
}

/* A host's name may be any bytes. */
static void put_string(const char *text, FILE *file)
{
    fputc('"', file);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
            fprintf(file, "\\u%04x", *at);
        else
            fputc(*at, file);
    }
    fputc('"', file);
}

static void put_json(const mpool_summary_t *summary, FILE *file)
{
    static const char *const orders[] = {"least", "median", "most"};
    fprintf(file, "{\n  \"ranks\": %d,\n  \"advised_size\": %" PRIu64, summary->ranks,
            advised_size(summary));
    for (int figure = 0; figure < MPOOL_FIGURES; figure++) {
        fprintf(file, ",\n  \"%s\": {\"total\": %" PRIu64, figures[figure].key,
                summary->sums.bytes[figure]);
        for (int order = 0; order < MPOOL_ORDERS; order++) {
            fprintf(file,
                    ",\n    \"%s\": {\"bytes\": %" PRIu64 ", \"rank\": %" PRIu64 ", \"host\": ",
                    orders[order], summary->bytes[figure][order], summary->rank[figure][order]);
            put_string(summary->sums.host[figure][order], file);
            fputc('}', file);
        }
        fputc('}', file);
    }
    fputs("\n}\n", file);
}

/* The figures can't be had again, so they are printed if they can't be saved. */
mpool_status_t mpool_summary_write(const mpool_summary_t *summary, const char *path)
{
    MPOOL_DEFER_CANCELLATION;
    FILE *file = *path ? fopen(path, "we") : NULL;
    if (file)
        put_json(summary, file);
    if (file && fclose(file) == 0)
        return MPOOL_OK;
    int error = errno;
    print_table(summary);
    return *path ? MPOOL_FAIL(MPOOL_ERR_SYSTEM, "can't write %.500s: %s", path,
                              mpool_errno_text(error))
                 : MPOOL_OK;
}
