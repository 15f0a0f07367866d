#include "layer/audit/trace_file.h"

#include "util/error.h"
#include "util/launcher.h"
#include "util/log.h"
#include "util/os.h"
#include "util/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW MPOOL_MIB
#define MAGIC_SIZE 8

/* The magic, then the format's version. */
static const unsigned char header[12] = {0x89, 'M', 'P', 'O', 'O', 'L', '\r', '\n', 1, 0, 0, 0};

static uint64_t position_of(const mpool_trace_file_t *file)
{
    return file->window_offset + (uint64_t)(file->next - file->window);
}

static bool has_descriptor(const mpool_trace_file_t *file)
{
    return mpool_os_is_same_file(file->descriptor, file->device, file->inode);
}

/* Returns errno. The space is allocated first, since a full disk would otherwise mean SIGBUS. */
static int map_window(mpool_trace_file_t *file, uint64_t position)
{
    uint64_t offset = mpool_round_down(position, mpool_os_page_size());
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + WINDOW > limit.rlim_cur)
        return EFBIG; /* and not SIGXFSZ */
    int error = posix_fallocate(file->descriptor, (off_t)offset, WINDOW);
    if (error)
        return error;
    unsigned char *window = mpool_os_map_file_unhooked(file->descriptor, offset, WINDOW);
    if (!window)
        return errno;
    /* Far cheaper than a fault for each page. */
    mpool_os_advise_unhooked(window, WINDOW, MPOOL_MADV_POPULATE_WRITE);
    if (file->window)
        mpool_os_unmap_unhooked(file->window, WINDOW);
    file->window = window;
    file->window_offset = offset;
    file->next = window + (position - offset);
    file->last = window + WINDOW - MPOOL_TRACE_RECORD_MAX;
    return 0;
}

bool mpool_trace_file_advance(mpool_trace_file_t *file)
{
    MPOOL_DEFER_CANCELLATION;
    int error = has_descriptor(file) ? map_window(file, position_of(file)) : EBADF;
    if (!error)
        return true;
    mpool_log(MPOOL_LOG_WARNING, "the trace ends here, since %.500s can't grow: %s", file->path,
              error == EBADF ? "the program has closed its descriptor" : mpool_errno_text(error));
    mpool_trace_file_close(file);
    file->length = 0;
    return false;
}

static void let_go(mpool_trace_file_t *file)
{
    mpool_os_unmap_unhooked(file->window, WINDOW);
    if (has_descriptor(file))
        close(file->descriptor);
    file->next = file->last = file->window = NULL;
}

/* The window keeps the file locked, with or without the descriptor. */
static bool cut_to_length(const mpool_trace_file_t *file)
{
    if (has_descriptor(file))
        return ftruncate(file->descriptor, (off_t)file->length) == 0;
    struct stat info;
    return stat(file->path, &info) == 0 && info.st_dev == file->device &&
           info.st_ino == file->inode && truncate(file->path, (off_t)file->length) == 0;
}

void mpool_trace_file_close(mpool_trace_file_t *file)
{
    file->length = position_of(file);
    if (!cut_to_length(file))
        file->length = 0;
    if (has_descriptor(file))
        flock(file->descriptor, LOCK_UN);
    let_go(file);
}

void mpool_trace_file_abandon(mpool_trace_file_t *file)
{
    MPOOL_DEFER_CANCELLATION;
    if (file->window)
        let_go(file);
    mpool_metadata_free(file->path);
    file->path = NULL;
}

static mpool_status_t fail_file(const char *path, const char *cause)
{
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "can't write the trace %.500s: %s; give mpool_base_trace another path", path,
                      cause);
}

/* MPOOL_ERR_BUSY, not worded, if another process is writing it. */
static mpool_status_t take(const char *path, mpool_trace_file_t *file, uint64_t *length)
{
    file->descriptor = mpool_os_above_streams(
        open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666));
    if (file->descriptor < 0)
        return fail_file(path, mpool_errno_text(errno));
    mpool_status_t status = MPOOL_OK;
    struct stat info = {0};
    char magic[MAGIC_SIZE];
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        status = MPOOL_ERR_BUSY;
    else if (fstat(file->descriptor, &info) != 0 || !S_ISREG(info.st_mode))
        status = fail_file(path, "it is no regular file");
    else if (info.st_size && (pread(file->descriptor, magic, sizeof magic, 0) != sizeof magic ||
                              memcmp(magic, header, sizeof magic) != 0))
        status = fail_file(path, "it exists and is no trace, so it stays as it is");
    if (status != MPOOL_OK)
        close(file->descriptor);
    file->device = info.st_dev;
    file->inode = info.st_ino;
    *length = (uint64_t)info.st_size;
    return status;
}

static int start(mpool_trace_file_t *file)
{
    int error = ftruncate(file->descriptor, 0) == 0 ? map_window(file, 0) : errno;
    if (!error)
        file->next = mempcpy(file->next, header, sizeof header);
    return error;
}

static int resume(mpool_trace_file_t *file)
{
    int error = map_window(file, file->length - 1);
    if (!error)
        *file->next = 0;
    return error;
}

mpool_status_t mpool_trace_file_open(mpool_trace_file_t *file, const char *path, bool *is_new)
{
    size_t capacity = strlen(path) + 64;
    char *name = mpool_metadata_alloc(capacity);
    if (!name)
        return MPOOL_FAIL_METADATA();
    long rank = mpool_launcher_rank();
    int used = snprintf(name, capacity, rank < 0 ? "%s" : "%s.%ld", path, rank);
    uint64_t length = 0;
    mpool_status_t status = take(name, file, &length);
    if (status == MPOOL_ERR_BUSY) {
        snprintf(name + used, capacity - (size_t)used, ".pid%ld", (long)getpid());
        mpool_log(MPOOL_LOG_WARNING, "another process writes %.*s, so this trace is %s", used, name,
                  name);
        if ((status = take(name, file, &length)) == MPOOL_ERR_BUSY)
            status = fail_file(name, "another process writes it");
    }
    *is_new = !file->path || strcmp(file->path, name) != 0 || !length || length != file->length;
    int error = status != MPOOL_OK ? 0 : *is_new ? start(file) : resume(file);
    if (error) {
        if (ftruncate(file->descriptor, *is_new ? 0 : (off_t)length) != 0)
            file->length = 0;
        close(file->descriptor);
        status = fail_file(name, mpool_errno_text(error));
    }
    mpool_metadata_free(status == MPOOL_OK ? file->path : name);
    if (status == MPOOL_OK)
        file->path = name;
    return status;
}
