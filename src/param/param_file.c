/* Parameter files: `name = value` lines, and lines of Open MPI's `--mca` and `-x` options. */
#include "param/settings.h"
#include "param/variables.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_MAX MPOOL_MIB

typedef struct {
    mpool_setting_t **list;
    unsigned line;
    unsigned comment_line; /* where the block comment that is still open began, or 0 */
    char source[PATH_MAX + 32];
    char shown[81]; /* the line's start, for messages */
} reader_t;

static mpool_status_t fail_line(const reader_t *reader, const char *cause)
{
    return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "%s: can't read '%s'; %s", reader->source, reader->shown,
                      cause);
}

static mpool_status_t fail_form(const reader_t *reader)
{
    return fail_line(reader, "write 'name = value' or '--mca name value'");
}

static mpool_status_t fail_quote(const reader_t *reader)
{
    return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "%s: '%s' opens a quote and never closes it",
                      reader->source, reader->shown);
}

/* Blanks out a block comment, as far as this line has it, and returns what follows. */
static char *blank_out_comment(reader_t *reader, char *from)
{
    char *close = strstr(from, "*/");
    char *end = close ? close + 2 : strchr(from, '\0');
    memset(from, ' ', (size_t)(end - from));
    if (close)
        reader->comment_line = 0;
    return end;
}

/*
 * False if a quote stays open; one opens only at the start of a word. Paths have slashes and stars
 * too, so those begin a comment only after a blank, and not where a path would start.
 */
static bool remove_comments(reader_t *reader, char *line)
{
    bool word_starts = true;
    char previous = ' '; /* the last that was no blank */
    for (char *at = reader->comment_line ? blank_out_comment(reader, line) : line; *at;) {
        char *past = word_starts ? mpool_text_skip_quoted(at) : at;
        if (!past)
            return false;
        bool slash_counts = *at == '/' && word_starts && !strchr("=,:", previous);
        if (*at == '#' || (slash_counts && at[1] == '/')) {
            *at = '\0';
            break;
        }
        if (slash_counts && at[1] == '*') {
            reader->comment_line = reader->line;
            at[0] = at[1] = ' ';
            at = blank_out_comment(reader, at);
            continue;
        }
        size_t blank = mpool_text_blank(at);
        word_starts = blank || *at == '=';
        if (!blank)
            previous = *at;
        at = past != at ? past : at + mpool_max(blank, 1);
    }
    return true;
}

static char *word_end(char *text)
{
    while (*text && !mpool_text_blank(text))
        text++;
    return text;
}

/* Ends the first word, and returns what follows it. */
static char *split_word(char *text)
{
    char *end = word_end(text);
    char *rest = mpool_text_trim(end);
    *end = '\0';
    return rest;
}

/* A dash before a digit starts a number. A word processor makes a long dash of two short ones. */
static bool is_option(const char *word)
{
    return (*word == '-' && word[1] && (word[1] < '0' || word[1] > '9')) ||
           strncmp(word, "\u2013", 3) == 0 || strncmp(word, "\u2014", 3) == 0;
}

/* Ends the option that starts the text, and returns the next one, or an empty string. */
static char *split_option(char *text)
{
    bool word_starts = false;
    char *blanks = NULL; /* the last run of them, if nothing else came since */
    char *at = text;
    while (*at && !(blanks && is_option(at))) {
        char *past = word_starts ? mpool_text_skip_quoted(at) : at;
        size_t blank = mpool_text_blank(at);
        word_starts = blank || *at == '=';
        if (!blank || !blanks)
            blanks = blank ? at : NULL;
        at = past && past != at ? past : at + mpool_max(blank, 1);
    }
    if (*at)
        *blanks = '\0';
    return at;
}

mpool_status_t mpool_param_file_push(mpool_setting_t **list, const char *name, const char *value,
                                     const char *source)
{
    if (!mpool_text_equal_nocase(name, "mpool_base_param_files") ||
        strstr(source, "-override.conf:"))
        return mpool_settings_push(list, name, value, source);
    mpool_log(MPOOL_LOG_WARNING,
              "%s: a file can't choose the files; set mpool_base_param_files in the environment",
              source);
    return MPOOL_OK;
}

static mpool_status_t push(const reader_t *reader, const char *name, char *value)
{
    value = mpool_text_unquote(value);
    return value ? mpool_param_file_push(reader->list, name, value, reader->source)
                 : fail_quote(reader);
}

static mpool_status_t parse_option(const reader_t *reader, char *option)
{
    char *name = split_word(option);
    const char *word = option + (option[0] == '-' && option[1] == '-');
    if (strcmp(word, "-x") == 0)
        return mpool_variables_push(reader->list, name, reader->source);
    if (!mpool_text_equal_nocase(word, "-mca"))
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "%s: can't read the option '%.40s'; write '--mca name value' or '-x "
                          "NAME=VALUE', and quote a value that starts with a dash",
                          reader->source, option);
    char *value = split_word(name);
    if (!*value || strchr(name, '=') || *value == '=')
        return fail_line(reader, "each --mca needs a name and a value, with no '=' between them: "
                                 "write '--mca name value'");
    return push(reader, name, value);
}

static mpool_status_t parse_line(reader_t *reader, char *line)
{
    line = mpool_text_trim(line);
    snprintf(reader->shown, sizeof reader->shown, "%s", line);
    if (!remove_comments(reader, line))
        return fail_quote(reader);
    line = mpool_text_trim(line);
    if (*line && !is_option(line)) {
        char *name = mpool_text_unquote(strsep(&line, "="));
        if (!line || !name || !*name || *word_end(name))
            return fail_form(reader);
        if (strcasestr(line, " --mca ") || strcasestr(line, " -mca "))
            return fail_line(reader, "--mca can't follow 'name = value'; put it on its own line");
        return push(reader, name, line);
    }
    mpool_status_t status = MPOOL_OK;
    for (char *next = NULL; *line && status == MPOOL_OK; line = next) {
        next = split_option(line);
        status = parse_option(reader, line);
    }
    return status;
}

mpool_status_t mpool_param_file_parse(const char *path, char *text, size_t length,
                                      mpool_setting_t **list)
{
    if (memchr(text, '\0', length))
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "parameter file %s is UTF-16 or binary; save it as UTF-8 text", path);
    text[length] = '\0';
    mpool_status_t status = MPOOL_OK;
    reader_t reader = {.list = list};
    for (reader.line = 1; *text && status == MPOOL_OK; reader.line++) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        snprintf(reader.source, sizeof reader.source, "file %s:%u", path, reader.line);
        status = parse_line(&reader, line);
    }
    if (status == MPOOL_OK && reader.comment_line)
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "file %s:%u: '/*' opens a comment that never ends; close it with '*/'",
                          path, reader.comment_line);
    return status;
}

static mpool_status_t fail_unreadable(const char *path)
{
    return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                      "can't read parameter file %s: %s; mend it, or set mpool_base_param_files",
                      path, mpool_errno_text(errno));
}

static mpool_status_t read_open_file(const char *path, int file, mpool_setting_t **list)
{
    char *text = mpool_metadata_alloc(FILE_MAX + 1);
    if (!text)
        return MPOOL_FAIL_METADATA();
    size_t length = 0;
    ssize_t got = 0;
    while (length <= FILE_MAX &&
           (got = TEMP_FAILURE_RETRY(read(file, text + length, FILE_MAX + 1 - length))) > 0)
        length += (size_t)got;
    mpool_status_t status;
    if (got < 0)
        status = fail_unreadable(path);
    else if (length > FILE_MAX)
        status = MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                            "parameter file %s is larger than the limit of 1 MiB", path);
    else
        status = mpool_param_file_parse(path, text, length, list);
    mpool_metadata_free(text);
    return status;
}

mpool_status_t mpool_param_file_read(const char *path, bool must_exist, mpool_setting_t **list)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        /* After `su`, HOME may be a folder that this user can't even look into. */
        int cause = errno;
        bool absent = access(path, F_OK) != 0;
        errno = cause;
        return absent && !must_exist ? MPOOL_OK : fail_unreadable(path);
    }
    mpool_status_t status = read_open_file(path, file, list);
    close(file);
    return status;
}
