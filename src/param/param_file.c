/* Parameter files: `name = value` or `--mca name value` lines, with comments and quotes. */
#include "param/settings.h"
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

/* Cuts the line at a '#' outside quotes. A quote opens only at the start of a word. */
static bool cut_comment(char *line)
{
    bool word_starts = true;
    for (char *at = line; *at;) {
        char *past = word_starts ? mpool_text_skip_quoted(at) : at;
        if (!past)
            return false;
        if (*at == '#') {
            *at = '\0';
            break;
        }
        size_t blank = mpool_text_blank(at);
        word_starts = blank || *at == '=';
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

static bool split_setting(char *line, char **name, char **value)
{
    if (*line == '-') {
        *name = split_word(line);
        *value = split_word(*name);
        return **value &&
               (mpool_text_equal_nocase(line, "--mca") || mpool_text_equal_nocase(line, "-mca"));
    }
    *value = line;
    *name = mpool_text_unquote(strsep(value, "="));
    return *value && *name && **name && !*word_end(*name);
}

static mpool_status_t parse_line(char *line, const char *source, mpool_setting_t **list)
{
    char shown[81];
    line = mpool_text_trim(line);
    snprintf(shown, sizeof shown, "%s", line);
    char *name = NULL;
    char *value = NULL;
    if (cut_comment(line)) {
        if (!*line)
            return MPOOL_OK;
        if (!split_setting(line, &name, &value))
            return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                              "%s: can't read '%s'; write 'name = value' or '--mca name value'",
                              source, shown);
        value = mpool_text_unquote(value);
    }
    if (!value)
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "%s: '%s' opens a quote and never closes it", source,
                          shown);
    if (mpool_text_equal_nocase(name, "mpool_base_param_files") &&
        !strstr(source, "-override.conf:")) {
        mpool_log(
            MPOOL_LOG_WARNING,
            "%s: a file can't choose the files; set mpool_base_param_files in the environment",
            source);
        return MPOOL_OK;
    }
    return mpool_settings_push(list, name, value, source);
}

mpool_status_t mpool_param_file_parse(const char *path, char *text, size_t length,
                                      mpool_setting_t **list)
{
    if (memchr(text, '\0', length))
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "parameter file %s is UTF-16 or binary; save it as UTF-8 text", path);
    text[length] = '\0';
    mpool_status_t status = MPOOL_OK;
    for (unsigned number = 1; *text && status == MPOOL_OK; number++) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        char source[PATH_MAX + 32];
        snprintf(source, sizeof source, "file %s:%u", path, number);
        status = parse_line(line, source, list);
    }
    return status;
}

static mpool_status_t fail_unreadable(const char *path)
{
    return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                      "can't read parameter file %s: %s; mend it, or set mpool_base_param_files",
                      path, strerror(errno));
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
