/* What the tools share. */
#ifndef MPOOL_TOOLS_CLI_H
#define MPOOL_TOOLS_CLI_H

#include <stdint.h>

enum {
    GO_ON = -1, /* in place of an exit status */
    EXIT_USAGE = 2
};

/* Prints "TOOL: message" on stderr, and returns `status`. */
int cli_fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Answers -h (--help), -V (--version) and getopt's '?'; returns the exit status. */
int cli_common_option(int option, const char *usage);

/* Flushes stdout, and turns a failed write into a failed exit. */
int cli_finish(int status);

typedef struct {
    char text[24];
} cli_text_t;

/* "1000 B" or "1.5 MiB". */
cli_text_t cli_size(uint64_t bytes);

/* "12.3 ms". */
cli_text_t cli_time(double nanoseconds);

/* Returns its argument, or exits with "out of memory" if that is NULL. */
void *cli_need(void *memory) __attribute__((returns_nonnull));

/* The length of the valid UTF-8 sequence of more than one byte at `text`, or 0. */
int cli_utf8_length(const unsigned char *text);

/* Turns control characters and bytes that are no UTF-8 into '?', in place. */
char *cli_make_printable(char *text);

#endif
