/* mpool_info's records in the forms that programs read. */
#ifndef MPOOL_TOOLS_INFO_OUTPUT_H
#define MPOOL_TOOLS_INFO_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    OUTPUT_TEXT,
    OUTPUT_PARSABLE,
    OUTPUT_JSON
} output_format_t;

/* In OUTPUT_TEXT all of these do nothing. A document has fields, then lists of records. */
void output_begin(output_format_t chosen);
void output_list(const char *name);
void output_record(const char *component, const char *kind, const char *name);
void output_text(const char *field, const char *text);
void output_number(const char *field, int64_t number);
void output_flag(const char *field, bool flag);
void output_end(void);

#endif
