/* The page that both halves of a plot draw on. */
#ifndef MPOOL_TOOLS_TRACE_SVG_H
#define MPOOL_TOOLS_TRACE_SVG_H

#include <stdio.h>

#define SVG_WIDTH 1000
#define SVG_LEFT 90
#define SVG_SPAN 880

#define COLOUR_USED "#1f5fa8"
#define COLOUR_RESERVED "#d5dde6"
#define COLOUR_FAILED "#c8281e"
#define COLOUR_ROOM "#2e9e4f"
#define COLOUR_INK "#333333"
#define COLOUR_PAPER "#ffffff"

void svg_begin(FILE *out, int height);
void svg_end(FILE *out);

/* The text is escaped; the attributes are ours. */
void svg_text(FILE *out, double x, double y, const char *attributes, const char *format, ...)
    __attribute__((format(printf, 5, 6)));
void svg_box(FILE *out, double x, double y, double width, double height, const char *colour,
             double opacity);
void svg_line(FILE *out, double x, double y, double to_x, double to_y, const char *colour,
              const char *dashes);

/* One entry of a legend; returns where the next starts. */
double svg_key(FILE *out, double x, double y, const char *colour, const char *label);

#endif
