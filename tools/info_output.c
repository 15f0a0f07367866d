#include "info_output.h"

#include "cli.h"

#include <inttypes.h>
#include <stdio.h>

static output_format_t format;
static char line_start[256] = "mca:mpool:base:selection";
static bool in_list, in_record, needs_comma;

static void print_json_string(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        int length = *at >= 0x80 ? cli_utf8_length(at) : 0;
        if (length) {
            fwrite(at, 1, (size_t)length, stdout);
            at += length - 1;
        } else if (*at >= 0x80) {
            fputs("\\ufffd", stdout);
        } else if (*at < 0x20 || *at == '"' || *at == '\\') {
            printf("\\u%04x", *at);
        } else {
            putchar(*at);
        }
    }
    putchar('"');
}

static void start_field(const char *field)
{
    if (format == OUTPUT_PARSABLE)
        printf("%s:%s:", line_start, field);
    else
        printf("%s%s\"%s\": ", needs_comma ? "," : "", in_record ? " " : "\n  ", field);
    needs_comma = true;
}

static void print_bare(const char *field, const char *text)
{
    if (format == OUTPUT_TEXT)
        return;
    start_field(field);
    printf("%s%s", text, format == OUTPUT_PARSABLE ? "\n" : "");
}

void output_begin(output_format_t chosen)
{
    format = chosen;
    if (format == OUTPUT_JSON)
        putchar('{');
}

static void end_list(void)
{
    printf("%s%s", in_record ? " }" : "", in_list ? "\n  ]" : "");
    needs_comma |= in_list;
    in_list = in_record = false;
}

void output_list(const char *name)
{
    if (format != OUTPUT_JSON)
        return;
    end_list();
    print_bare(name, "[");
    in_list = true;
}

void output_record(const char *component, const char *kind, const char *name)
{
    snprintf(line_start, sizeof line_start, "mca:mpool:%s:%s%s%s", component, kind, name ? ":" : "",
             name ? name : "");
    if (format != OUTPUT_JSON)
        return;
    printf("%s\n    {", in_record ? " }," : "");
    in_record = true;
    needs_comma = false;
    output_text("component", component);
    if (name)
        output_text("name", name);
}

void output_text(const char *field, const char *text)
{
    if (format == OUTPUT_TEXT)
        return;
    start_field(field);
    if (format == OUTPUT_JSON) {
        print_json_string(text);
        return;
    }
    /* A value is the rest of its line, so it may hold colons but no line break. */
    for (; *text; text++)
        putchar(*text == '\n' || *text == '\r' ? ' ' : *text);
    putchar('\n');
}

void output_number(const char *field, int64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    print_bare(field, text);
}

void output_flag(const char *field, bool flag)
{
    print_bare(field, flag ? "true" : "false");
}

void output_end(void)
{
    if (format != OUTPUT_JSON)
        return;
    end_list();
    puts("\n}");
}
