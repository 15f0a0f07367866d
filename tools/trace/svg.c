#include "svg.h"

#include "../cli.h"

#include <stdarg.h>
#include <string.h>

/* More would run off the page. */
#define LINE_MOST 150

void svg_begin(FILE *out, int height)
{
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
            "%d\" font-family=\"sans-serif\" font-size=\"12\" fill=\"" COLOUR_INK "\">\n",
            SVG_WIDTH, height, SVG_WIDTH, height);
    svg_box(out, 0, 0, SVG_WIDTH, height, COLOUR_PAPER, 1);
}

void svg_end(FILE *out)
{
    fputs("</svg>\n", out);
}

void svg_text(FILE *out, double x, double y, const char *attributes, const char *format, ...)
{
    char text[LINE_MOST];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    for (const char *at = cli_make_printable(text); *at; at++) {
        if (strchr("<>&", *at))
            fputs(*at == '<' ? "&lt;" : *at == '>' ? "&gt;" : "&amp;", out);
        else
            fputc(*at, out);
    }
    fputs(length >= LINE_MOST ? "...</text>\n" : "</text>\n", out);
}

void svg_box(FILE *out, double x, double y, double width, double height, const char *colour,
             double opacity)
{
    fprintf(out, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"", x, y,
            width, height, colour);
    fprintf(out, opacity < 1 ? " opacity=\"%.2f\"/>\n" : "/>\n", opacity);
}

void svg_line(FILE *out, double x, double y, double to_x, double to_y, const char *colour,
              const char *dashes)
{
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\" stroke-dasharray=\"%s\"/>\n", x, y,
            to_x, to_y, colour, dashes ? dashes : "none");
}

double svg_key(FILE *out, double x, double y, const char *colour, const char *label)
{
    svg_box(out, x, y - 10, 12, 12, colour, 1);
    svg_text(out, x + 17, y, "", "%s", label);
    return x + 36 + 6.6 * (double)strlen(label);
}
