#include "reader.h"

#include "../cli.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEWEST_VERSION 1U
#define HEADER_SIZE 12
#define RECORD_MAX 16384
#define ADDRESS_LIMIT (UINT64_C(1) << 57)

static const char magic[] = "\x89MPOOL\r\n";

static bool refill(reader_t *reader)
{
    size_t kept = (size_t)(reader->end - reader->at);
    reader->buffer_offset = reader_position(reader);
    memmove(reader->buffer, reader->at, kept);
    ssize_t got = 1;
    while (kept < sizeof reader->buffer && got > 0) {
        got = pread(reader->descriptor, reader->buffer + kept, sizeof reader->buffer - kept,
                    (off_t)(reader->buffer_offset + kept));
        kept += got > 0 ? (size_t)got : 0;
    }
    reader->at = reader->buffer;
    reader->end = reader->buffer + kept;
    reader->at_end_of_file = got <= 0;
    if (got < 0)
        reader->damaged = cli_fail(true, "can't read %s: %s", reader->path, strerror(errno));
    return got >= 0;
}

static void seek(reader_t *reader, uint64_t position)
{
    reader->buffer_offset = position;
    reader->at = reader->end = reader->buffer;
    reader->at_end_of_file = reader->ran_out = false;
}

uint64_t reader_position(const reader_t *reader)
{
    return reader->buffer_offset + (uint64_t)(reader->at - reader->buffer);
}

static bool check_header(reader_t *reader)
{
    size_t length = (size_t)(reader->end - reader->at);
    const unsigned char *bytes = reader->at;
    size_t compared = length < strlen(magic) ? length : strlen(magic);
    if (length == 0)
        return cli_fail(false, "%s is empty; record a trace with mpool_run --trace", reader->path);
    if (memcmp(bytes, magic, compared) != 0)
        return cli_fail(false, "%s is no mpool trace; %s", reader->path,
                        memmem(bytes, compared + (length > compared), "MPOOL", strlen("MPOOL"))
                            ? "if it was one, copy it again as binary, not as text"
                            : "record one with mpool_run --trace");
    if (length < HEADER_SIZE)
        return cli_fail(false, "%s was cut off inside its header, and has no record", reader->path);
    uint32_t version = 0;
    for (int i = HEADER_SIZE - 1; i >= (int)strlen(magic); i--)
        version = version << 8 | bytes[i];
    if (version == 0 || version > NEWEST_VERSION)
        return cli_fail(false,
                        "%s has format version %" PRIu32
                        ", and this mpool_trace reads 1 to %u; use "
                        "the one that came with the mpool that wrote it",
                        reader->path, version, NEWEST_VERSION);
    reader->at += HEADER_SIZE;
    return true;
}

reader_t *reader_open(const char *path)
{
    reader_t *reader = cli_need(calloc(1, sizeof *reader));
    reader->path = path;
    reader->rank = -1;
    reader->most_records = UINT64_MAX;
    reader->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    seek(reader, 0);
    struct stat info;
    if (reader->descriptor < 0 || fstat(reader->descriptor, &info) != 0) {
        cli_fail(0, "can't open %s: %s", path, strerror(errno));
    } else if (!S_ISREG(info.st_mode)) {
        cli_fail(0, "%s is no regular file; a trace is read more than once, so save it first",
                 path);
    } else if (refill(reader) && check_header(reader)) {
        reader->file_size = (uint64_t)info.st_size;
        return reader;
    }
    reader_close(reader);
    return NULL;
}

void reader_close(reader_t *reader)
{
    if (reader->descriptor >= 0)
        close(reader->descriptor);
    free(reader);
}

void reader_rewind(reader_t *reader)
{
    if (reader->most_records == UINT64_MAX)
        reader->most_records = reader->records;
    reader->records = reader->pools = reader->time = reader->last_address = 0;
    seek(reader, HEADER_SIZE);
}

bool reader_fail(reader_t *reader, const char *cause)
{
    reader->damaged = true;
    return cli_fail(false, "%s is damaged before byte %" PRIu64 ": %s; record or copy it again",
                    reader->path, reader_position(reader), cause);
}

void reader_warn_if_cut(const reader_t *reader)
{
    if (!reader->complete && !reader->damaged)
        cli_fail(0,
                 "warning: %s is cut off, as by a crash, or still being written; its %" PRIu64
                 " whole records were read",
                 reader->path, reader->records);
}

static inline uint64_t get(reader_t *reader)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
        unsigned char byte = *reader->at++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    *(reader->at < reader->end ? &reader->malformed : &reader->ran_out) = true;
    return 0;
}

static inline uint64_t get_within(reader_t *reader, uint64_t least, uint64_t most)
{
    uint64_t number = get(reader);
    reader->malformed |= number < least || number > most;
    return number < least || number > most ? least : number;
}

static const char *get_text(reader_t *reader, char *text)
{
    size_t length = get_within(reader, 0, TRACE_TEXT_MAX);
    if (length > (size_t)(reader->end - reader->at)) {
        reader->ran_out = true;
        length = 0;
    }
    memcpy(text, reader->at, length);
    text[length] = '\0';
    reader->at += length;
    return cli_make_printable(text);
}

static void get_block(reader_t *reader, record_t *record)
{
    uint64_t step = get(reader);
    record->address = reader->last_address += step >> 1 ^ -(step & 1);
    if (record->kind == RECORD_FREE)
        return;
    record->size = get_within(reader, 1, ADDRESS_LIMIT);
    record->usable = record->size + get_within(reader, 0, ADDRESS_LIMIT);
    reader->malformed |= record->address >= ADDRESS_LIMIT;
    if (record->kind == RECORD_RESIZE)
        return;
    uint64_t manner = get_within(reader, 0, 127);
    record->align = UINT64_C(1) << manner % 64;
    record->zeroed = manner / 64;
}

static void get_pool(reader_t *reader, record_t *record)
{
    record->pool = get_within(reader, reader->pools + 1, reader->pools + 1);
    record->unit = get_within(reader, 0, ADDRESS_LIMIT);
    reader->malformed |= (record->unit & (record->unit - 1)) != 0;
    record->limit = get(reader);
    record->fixed = get_within(reader, 0, 1);
    record->text = get_text(reader, reader->texts[0]);
    record->hints = get_text(reader, reader->texts[1]);
    reader->pools += !reader->ran_out;
}

static void get_event(reader_t *reader, record_t *record)
{
    record_kind_t kind = record->kind;
    record->pool = get_within(reader, 1, reader->pools);
    if (kind == RECORD_ALLOC || kind == RECORD_FREE || kind == RECORD_RESIZE) {
        get_block(reader, record);
    } else if (kind == RECORD_FAILURE) {
        record->size = get_within(reader, 1, UINT64_MAX);
        record->align = UINT64_C(1) << get_within(reader, 0, 63);
        record->text = get_text(reader, reader->texts[0]);
    } else if (kind != RECORD_POOL_END) {
        record->address = get_within(reader, 0, ADDRESS_LIMIT);
        record->offset = kind == RECORD_PUNCH ? get_within(reader, 0, ADDRESS_LIMIT) : 0;
        record->size = kind == RECORD_UNMAP ? 0 : get_within(reader, 1, ADDRESS_LIMIT);
    }
}

static void get_fields(reader_t *reader, record_t *record)
{
    if (record->kind == RECORD_TIME) {
        reader->time += get_within(reader, 0, UINT64_MAX - reader->time);
    } else if (record->kind == RECORD_PROCESS) {
        reader->pid = get(reader);
        reader->rank = (int64_t)get_within(reader, 0, INT64_MAX) - 1;
        get_text(reader, reader->program);
    } else if (record->kind == RECORD_POOL) {
        get_pool(reader, record);
    } else {
        get_event(reader, record);
    }
}

bool reader_next(reader_t *reader, record_t *record)
{
    while (!reader->damaged && reader->records < reader->most_records) {
        if (reader->end - reader->at < RECORD_MAX && !reader->at_end_of_file && !refill(reader))
            return false;
        if (reader->at == reader->end || *reader->at == 0)
            return false;
        record->kind = *reader->at++;
        if (record->kind > RECORD_END)
            return reader_fail(reader, "a record is of no known kind");
        if (record->kind == RECORD_END) {
            /* Zeros follow where the writer died before it could shorten the file. */
            reader->complete = reader->at == reader->end || *reader->at == 0;
            return !reader->complete && reader_fail(reader, "something follows its end");
        }
        get_fields(reader, record);
        if (reader->ran_out)
            return reader->malformed = false;
        if (reader->malformed)
            return reader_fail(reader, "a record has an impossible value");
        if (record->kind != RECORD_TIME && record->kind != RECORD_PROCESS) {
            reader->records++;
            return true;
        }
    }
    return false;
}
