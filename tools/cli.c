#include "cli.h"

#include <errno.h>
#include <mpool/mpool.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cli_fail(int status, const char *format, ...)
{
    char message[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    return status;
}

int cli_common_option(int option, const char *usage)
{
    if (option == 'h')
        fputs(usage, stdout);
    else if (option == 'V')
        printf("mpool %s\n", mpool_version());
    else
        return cli_fail(EXIT_USAGE, "see --help");
    return cli_finish(EXIT_SUCCESS);
}

int cli_finish(int status)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail(EXIT_FAILURE, "can't write the output: %s", strerror(errno));
    return status;
}

cli_text_t cli_size(uint64_t bytes)
{
    cli_text_t size;
    double value = (double)bytes;
    int power = 0;
    for (; value >= 1024; power++)
        value /= 1024;
    if (power == 0)
        snprintf(size.text, sizeof size.text, "%.0f B", value);
    else
        snprintf(size.text, sizeof size.text, "%.1f %ciB", value, "KMGTPE"[power - 1]);
    return size;
}

cli_text_t cli_time(double nanoseconds)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    cli_text_t time;
    int power = 0;
    for (; nanoseconds >= 999.5 && power < 3; power++)
        nanoseconds /= 1000;
    snprintf(time.text, sizeof time.text, "%.*f %s",
             power == 0 || nanoseconds >= 100 ? 0
             : nanoseconds >= 10              ? 1
                                              : 2,
             nanoseconds, units[power]);
    return time;
}

void *cli_need(void *memory)
{
    if (!memory)
        exit(cli_fail(EXIT_FAILURE, "out of memory"));
    return memory;
}

int cli_utf8_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
    uint32_t point = *text & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3fU);
    }
    bool valid = *text >= 0xc0 && *text < 0xf8 && point >= smallest[length] && point <= 0x10ffff &&
                 (point < 0xd800 || point > 0xdfff);
    return valid ? length : 0;
}

/* Besides ASCII's controls there are C1's, and two code points that XML forbids. */
static bool is_printable(const unsigned char *text, int length)
{
    if (length == 0)
        return *text >= 0x20 && *text < 0x7f;
    return !(text[0] == 0xc2 && text[1] < 0xa0) &&
           !(text[0] == 0xef && text[1] == 0xbf && text[2] >= 0xbe);
}

char *cli_make_printable(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at;) {
        int length = *at >= 0x80 ? cli_utf8_length(at) : 0;
        if (!is_printable(at, length))
            *at++ = '?';
        else
            at += length ? length : 1;
    }
    return text;
}
