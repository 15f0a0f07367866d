#include "segment_map.h"

#include "../cli.h"
#include "svg.h"

#include <inttypes.h>
#include <stdlib.h>

#define ROWS 16
#define ROW_HEIGHT 21
#define BAR_HEIGHT 15
#define PIXELS (ROWS * SVG_SPAN)
#define SHADES 8

/* What is not free: a block, or a hole that has gone back to the source. */
typedef struct {
    uint64_t start, end;
    bool is_hole;
} piece_t;

/* Places are in bytes from the start of the first segment, with the segments end to end. */
typedef struct {
    double pixel_bytes, top;
    double used[PIXELS], gone[PIXELS]; /* the share of each pixel */
    uint64_t total, widest_at, widest;
    FILE *out;
} map_t;

static int compare_pieces(const void *a, const void *b)
{
    const piece_t *first = a;
    const piece_t *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

static piece_t *list_pieces(const history_t *history, uint64_t pool, const segment_t **segments,
                            size_t *count)
{
    size_t capacity = history->blocks.count + 1;
    for (const segment_t **segment = segments; *segment; segment++) {
        for (const hole_t *hole = (*segment)->holes; hole; hole = hole->next)
            capacity++;
    }
    piece_t *pieces = cli_need(calloc(capacity, sizeof *pieces));
    *count = 0;
    for (size_t at = 0; at < history->blocks.capacity; at++) {
        const block_t *block = &history->blocks.slots[at];
        if (block->pool == pool)
            pieces[(*count)++] = (piece_t){block->address, block->address + block->usable, false};
    }
    for (const segment_t **segment = segments; *segment; segment++) {
        for (const hole_t *hole = (*segment)->holes; hole; hole = hole->next) {
            uint64_t start = (*segment)->base + hole->offset;
            pieces[(*count)++] = (piece_t){start, start + hole->size, true};
        }
    }
    qsort(pieces, *count, sizeof *pieces, compare_pieces);
    return pieces;
}

static double lesser(double a, double b)
{
    return a < b ? a : b;
}

static void cover(const map_t *map, double *shares, uint64_t place, uint64_t size)
{
    double from = lesser((double)place / map->pixel_bytes, PIXELS);
    double to = lesser(from + (double)size / map->pixel_bytes, PIXELS);
    for (int pixel = (int)from; pixel < to; pixel++)
        shares[pixel] += lesser(pixel + 1, to) + lesser(-pixel, -from);
}

static void note_free(map_t *map, uint64_t place, uint64_t size)
{
    if (size > map->widest) {
        map->widest = size;
        map->widest_at = place;
    }
}

static void fill(map_t *map, const segment_t **segments, const piece_t *piece, const piece_t *last)
{
    for (uint64_t place = 0; *segments; place += (*segments++)->size) {
        uint64_t base = (*segments)->base;
        uint64_t end = base + (*segments)->size;
        uint64_t free_from = base;
        for (; piece < last && piece->start < end; piece++) {
            if (piece->start < free_from)
                continue;
            note_free(map, place + free_from - base, piece->start - free_from);
            free_from = piece->end < end ? piece->end : end;
            cover(map, piece->is_hole ? map->gone : map->used, place + piece->start - base,
                  free_from - piece->start);
        }
        note_free(map, place + free_from - base, end - free_from);
    }
}

/* A run of pixels, which wraps from row to row. */
static void draw_run(const map_t *map, double from, double to, const char *colour, double opacity)
{
    to = lesser(to, PIXELS);
    for (int row = (int)lesser(from / SVG_SPAN, ROWS); row * SVG_SPAN < to; row++) {
        double left = -lesser(row * SVG_SPAN - from, 0);
        double right = lesser(to - row * SVG_SPAN, SVG_SPAN);
        svg_box(map->out, SVG_LEFT + left, map->top + row * ROW_HEIGHT, right - left, BAR_HEIGHT,
                colour, opacity);
    }
}

/* Any use at all shows, since one small block is enough to split a free run. */
static int shade_of(double share)
{
    return share <= 1e-9 ? 0 : 2 + (int)(lesser(share, 1) * (SHADES - 2) + 0.5);
}

static void draw_shares(const map_t *map, const double *shares, const char *colour)
{
    for (int from = 0, to = 0; from < PIXELS; from = to) {
        int shade = shade_of(shares[from]);
        while (to < PIXELS && shade_of(shares[to]) == shade)
            to++;
        if (shade)
            draw_run(map, from, to, colour, (double)shade / SHADES);
    }
}

static void draw_starts(const map_t *map, const segment_t **segments)
{
    int last = -1;
    for (uint64_t place = 0; *segments; place += (*segments++)->size) {
        int pixel = (int)lesser((double)place / map->pixel_bytes, PIXELS - 1);
        int row = pixel / SVG_SPAN;
        if (pixel != last)
            svg_box(map->out, SVG_LEFT + pixel % SVG_SPAN - 1, map->top + row * ROW_HEIGHT - 2, 2,
                    BAR_HEIGHT + 4, COLOUR_INK, 1);
        last = pixel;
    }
}

static void draw_request(const map_t *map, const pool_history_t *pool, double y)
{
    double width = (double)pool->failed_size / map->pixel_bytes;
    svg_box(map->out, SVG_LEFT, y, width < 1 ? 1 : lesser(width, SVG_SPAN), BAR_HEIGHT,
            COLOUR_FAILED, 1);
    char scale[48] = "to scale";
    if (width > SVG_SPAN)
        snprintf(scale, sizeof scale, "%.3g rows long", width / SVG_SPAN);
    const char *cause = "The free memory is in smaller pieces, and the pool could take no more.";
    if (pool->failed_size > pool->reserved - pool->in_use)
        cause = "That is more than was free, and the pool could not take that much more.";
    else if (pool->failed_size <= map->widest)
        cause = "Its alignment, or the slabs of smaller blocks, left no room in the free runs.";
    svg_text(map->out, SVG_LEFT, y + BAR_HEIGHT + 16, "",
             "Refused: %s aligned to %" PRIu64 " (%s). %s", cli_size(pool->failed_size).text,
             pool->failed_align, scale, cause);
}

static void draw_captions(const map_t *map, const pool_history_t *pool, size_t segments, double top)
{
    moment_t moment = pool->failures ? pool->first_failure : pool->peak;
    svg_text(map->out, SVG_LEFT, top, "font-weight=\"bold\" font-size=\"14\"",
             "Segments at the %s (%s)", pool->failures ? "first failure" : "peak",
             cli_time((double)moment.time).text);
    svg_text(map->out, SVG_LEFT, top + 18, "",
             "%zu segments of %s in all; %" PRIu64 " blocks use %s; the largest free run is %s.",
             segments, cli_size(pool->reserved).text, pool->live, cli_size(pool->in_use).text,
             cli_size(map->widest).text);
    double x = svg_key(map->out, SVG_LEFT, top + 38, COLOUR_USED, "in use");
    x = svg_key(map->out, x, top + 38, COLOUR_RESERVED, "free");
    x = svg_key(map->out, x, top + 38, COLOUR_ROOM, "largest free run");
    svg_key(map->out, x, top + 38, COLOUR_INK, "a segment starts");
    for (int row = 0; map->total && row < ROWS; row += 2)
        svg_text(map->out, SVG_LEFT - 8, map->top + row * ROW_HEIGHT + 12, "text-anchor=\"end\"",
                 "%s", cli_size(map->total / ROWS * (uint64_t)row).text);
}

void segment_map_draw(const history_t *history, uint64_t pool, double top, FILE *out)
{
    const pool_history_t *shown = &history->pools[pool - 1];
    size_t segment_count = 0;
    size_t piece_count = 0;
    const segment_t **segments = history_segments(shown, &segment_count);
    piece_t *pieces = list_pieces(history, pool, segments, &piece_count);
    map_t *map = cli_need(calloc(1, sizeof *map));
    for (size_t i = 0; i < segment_count; i++)
        map->total += segments[i]->size;
    map->pixel_bytes = map->total ? (double)map->total / PIXELS : 1;
    map->top = top + 52;
    map->out = out;
    fill(map, segments, pieces, pieces + piece_count);

    draw_captions(map, shown, segment_count, top);
    draw_run(map, 0, map->total ? PIXELS : 0, COLOUR_RESERVED, 1);
    draw_shares(map, map->gone, COLOUR_PAPER);
    double widest_at = (double)map->widest_at / map->pixel_bytes;
    if (map->widest)
        draw_run(map, widest_at, widest_at + (double)map->widest / map->pixel_bytes, COLOUR_ROOM,
                 1);
    draw_shares(map, map->used, COLOUR_USED);
    draw_starts(map, segments);
    if (shown->failures)
        draw_request(map, shown, map->top + ROWS * ROW_HEIGHT + 8);
    free(map);
    free(pieces);
    free(segments);
}
