/* Draws one pool's use against its reserve over time, above the map of its segments. */
#include "../cli.h"
#include "commands.h"
#include "segment_map.h"
#include "svg.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CHART_TOP 84
#define CHART_HEIGHT 220
#define CHART_BOTTOM (CHART_TOP + CHART_HEIGHT)
#define MAP_TOP (CHART_BOTTOM + 64)
#define TICKS 4

/* The most that each column of pixels saw. Time runs from the pool's first call to its last. */
typedef struct {
    uint64_t in_use[SVG_SPAN], reserved[SVG_SPAN];
    bool failed[SVG_SPAN];
    uint64_t start, duration, ceiling;
} chart_t;

static bool is_more_telling(const pool_history_t *pool, const pool_history_t *other)
{
    if (pool->failures && other->failures)
        return pool->first_failure.record < other->first_failure.record;
    return pool->failures || (!other->failures && pool->peak_in_use > other->peak_in_use);
}

static uint64_t choose_pool(const history_t *history)
{
    size_t best = 0;
    for (size_t i = 1; i < history->pool_count; i++)
        best = is_more_telling(&history->pools[i], &history->pools[best]) ? i : best;
    return best + 1;
}

static int column_of(const chart_t *chart, uint64_t time)
{
    double share =
        time > chart->start ? (double)(time - chart->start) / (double)chart->duration : 0;
    return share < 1 ? (int)(share * SVG_SPAN) : SVG_SPAN - 1;
}

static double height_of(const chart_t *chart, uint64_t bytes)
{
    return CHART_BOTTOM - CHART_HEIGHT * (double)bytes / (double)chart->ceiling;
}

static void sample(chart_t *chart, int column, uint64_t in_use, uint64_t reserved)
{
    chart->in_use[column] = in_use > chart->in_use[column] ? in_use : chart->in_use[column];
    chart->reserved[column] =
        reserved > chart->reserved[column] ? reserved : chart->reserved[column];
}

/* The second pass: fills the chart, and draws the map when its moment comes. */
static void follow(reader_t *reader, uint64_t pool, moment_t moment, chart_t *chart, FILE *out)
{
    history_t history = {0};
    uint64_t in_use = 0;
    uint64_t reserved = 0;
    int column = 0;
    reader_rewind(reader);
    for (record_t record; history_step(&history, reader, &record);) {
        if (record.pool != pool)
            continue;
        for (int now = column_of(chart, reader->time); column < now;)
            sample(chart, ++column, in_use, reserved);
        in_use = history.pools[pool - 1].in_use;
        reserved = history.pools[pool - 1].reserved;
        sample(chart, column, in_use, reserved);
        chart->failed[column] |= record.kind == RECORD_FAILURE;
        if (reader->records == moment.record)
            segment_map_draw(&history, pool, MAP_TOP, out);
    }
    history_destroy(&history);
}

static void draw_area(const chart_t *chart, const uint64_t *values, const char *colour, FILE *out)
{
    fprintf(out, "<path fill=\"%s\" d=\"M%d %d", colour, SVG_LEFT, CHART_BOTTOM);
    for (int column = 0; column < SVG_SPAN; column++) {
        if (column == 0 || values[column] != values[column - 1])
            fprintf(out, "H%dV%.1f", SVG_LEFT + column, height_of(chart, values[column]));
    }
    fprintf(out, "H%dV%dZ\"/>\n", SVG_LEFT + SVG_SPAN, CHART_BOTTOM);
}

static void draw_axes(const chart_t *chart, FILE *out)
{
    for (unsigned tick = 0; tick <= TICKS; tick++) {
        uint64_t bytes = chart->ceiling / TICKS * tick;
        double y = height_of(chart, bytes);
        double x = SVG_LEFT + SVG_SPAN * (double)tick / TICKS;
        svg_line(out, SVG_LEFT - 4, y, SVG_LEFT + SVG_SPAN, y, "#bbbbbb", tick ? "1 3" : NULL);
        svg_text(out, SVG_LEFT - 8, y + 4, "text-anchor=\"end\"", "%s", cli_size(bytes).text);
        svg_line(out, x, CHART_BOTTOM, x, CHART_BOTTOM + 5, COLOUR_INK, NULL);
        svg_text(out, x, CHART_BOTTOM + 19, "text-anchor=\"middle\"", "%s",
                 cli_time((double)chart->start + (double)chart->duration * tick / TICKS).text);
    }
}

static void draw_chart(const chart_t *chart, const pool_history_t *pool, moment_t moment, FILE *out)
{
    draw_area(chart, chart->reserved, COLOUR_RESERVED, out);
    draw_area(chart, chart->in_use, COLOUR_USED, out);
    draw_axes(chart, out);
    double x = SVG_LEFT + column_of(chart, moment.time) + 0.5;
    if (moment.record)
        svg_line(out, x, CHART_TOP, x, CHART_BOTTOM, COLOUR_INK, "4 3");
    for (int column = 0; column < SVG_SPAN; column++) {
        if (chart->failed[column])
            svg_box(out, SVG_LEFT + column - 1, CHART_TOP - 12, 3, 10, COLOUR_FAILED, 1);
    }
    x = svg_key(out, SVG_LEFT, CHART_TOP - 22, COLOUR_USED, "in use");
    x = svg_key(out, x, CHART_TOP - 22, COLOUR_RESERVED, "reserved");
    if (pool->failures)
        x = svg_key(out, x, CHART_TOP - 22, COLOUR_FAILED, "failure");
    svg_text(out, x, CHART_TOP - 22, "", "Peaks: %s in use, %s reserved%s%s.%s",
             cli_size(pool->peak_in_use).text, cli_size(pool->peak_reserved).text,
             pool->limit ? ", of at most " : "", pool->limit ? cli_size(pool->limit).text : "",
             moment.record ? " Dashed: the map below." : "");
}

/* Ticks are then whole multiples of a power of two. */
static uint64_t ceiling_for(const pool_history_t *pool)
{
    uint64_t most =
        pool->peak_reserved > pool->peak_in_use ? pool->peak_reserved : pool->peak_in_use;
    uint64_t step = TICKS;
    while (step < most / 8)
        step *= 2;
    return most < INT64_MAX && most ? (most + step - 1) / step * step : most + !most * step;
}

static void draw(reader_t *reader, const history_t *history, uint64_t number, FILE *out)
{
    const pool_history_t *pool = &history->pools[number - 1];
    moment_t moment = pool->failures ? pool->first_failure : pool->peak;
    chart_t *chart = cli_need(calloc(1, sizeof *chart));
    chart->start = pool->first_call;
    chart->duration = pool->last_call > pool->first_call ? pool->last_call - pool->first_call : 1;
    chart->ceiling = ceiling_for(pool);
    char rank[32] = "";
    if (reader->rank >= 0)
        snprintf(rank, sizeof rank, ", rank %" PRId64, reader->rank);
    svg_begin(out, moment.record ? MAP_TOP + SEGMENT_MAP_HEIGHT : MAP_TOP);
    svg_text(out, SVG_LEFT, 32, "font-weight=\"bold\" font-size=\"14\"",
             "%.24s%s%s: pool %" PRIu64 " of %zu, %.31s '%.48s%s'", reader->program, rank,
             reader->complete ? "" : " (cut off)", number, history->pool_count, pool->component,
             pool->hints, strlen(pool->hints) > 48 ? "..." : "");
    follow(reader, number, moment, chart, out);
    draw_chart(chart, pool, moment, out);
    svg_end(out);
    free(chart);
}

int trace_plot(reader_t *reader, uint64_t pool, FILE *out)
{
    history_t history = {0};
    bool ready = history_read(&history, reader) && trace_has_pool(reader, pool ? pool : 1);
    free(history.blocks.slots);
    history.blocks = (blocks_t){0};
    if (ready)
        draw(reader, &history, pool ? pool : choose_pool(&history), out);
    history_destroy(&history);
    return ready && !reader->damaged ? EXIT_SUCCESS : EXIT_FAILURE;
}
