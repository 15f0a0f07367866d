/*
 * Each segment is a file of its own, allocated in full so that no write can meet a full disk, and
 * held only by its mapping. libmemkind's PMEM kind is not used: it yields about 25 MiB of a 32 MiB
 * limit, its file grows past what is in use, and a process can have only 479 of them.
 */
#include "mpool_memkind/pmem.h"

#include "pages/pages.h"
#include "pages/shared.h"
#include "util/error.h"
#include "util/launcher.h"
#include "util/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Where the file system lacks O_TMPFILE, the file has a name for an instant, while it is empty. */
static int open_nameless(const char *directory)
{
    int file = open(directory, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
        return file;
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/mpool.XXXXXX", directory);
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
}

static mpool_status_t fail_directory(mpool_status_t status, const char *directory, int error)
{
    return MPOOL_FAIL(status, "can't make a file in %.500s: %s; give another dir=", directory,
                      mpool_errno_text(error));
}

static mpool_status_t fail_file(const char *directory, size_t size, int error)
{
    if (error != ENOSPC && error != EDQUOT && error != EFBIG && error != ENOMEM)
        return fail_directory(MPOOL_ERR_SYSTEM, directory, error);
    return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                      "%.500s can't take %s more: %s; free some space, or give another dir=",
                      directory, mpool_format_size(size).text, mpool_errno_text(error));
}

mpool_status_t mpool_pmem_check(const char *directory)
{
    int file = open_nameless(directory);
    if (file < 0)
        return fail_directory(MPOOL_ERR_UNAVAILABLE, directory, errno);
    close(file);
    return MPOOL_OK;
}

/* Passing `ulimit -f` would raise SIGXFSZ, and a hopeless fallocate fills the disk for a while. */
static int allocate_file(int file, size_t size)
{
    struct rlimit limit;
    struct statvfs space;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return EFBIG;
    if (fstatvfs(file, &space) == 0 && space.f_blocks && size > space.f_bfree * space.f_frsize)
        return ENOSPC;
    int error = EINTR;
    while (error == EINTR)
        error = posix_fallocate(file, 0, (off_t)size);
    return error;
}

/* Leaves the file open only on success. */
static mpool_status_t map_file(const char *directory, mpool_segment_t *segment, int *file)
{
    *file = mpool_os_above_streams(open_nameless(directory));
    if (*file < 0)
        return fail_file(directory, segment->size, errno);
    int error = allocate_file(*file, segment->size);
    if (!error) {
        segment->base = mmap(NULL, segment->size, PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0);
        error = segment->base == MAP_FAILED ? errno : 0;
    }
    if (error) {
        close(*file);
        return fail_file(directory, segment->size, error);
    }
    /* A child would write to the parent's blocks, and keep the file alive. */
    madvise(segment->base, segment->size, MADV_DONTFORK);
    return MPOOL_OK;
}

static mpool_status_t map(void *directory, mpool_segment_t *segment)
{
    int file = -1;
    mpool_status_t status = map_file(directory, segment, &file);
    if (status == MPOOL_OK)
        close(file);
    return status;
}

static mpool_status_t map_shareable(void *directory, mpool_segment_t *segment)
{
    int file = -1;
    mpool_status_t status = map_file(directory, segment, &file);
    if (status == MPOOL_OK && (status = mpool_shared_adopt(segment, file)) != MPOOL_OK)
        munmap(segment->base, segment->size);
    return status;
}

static bool can_punch(const char *directory)
{
    int file = open_nameless(directory);
    bool can = file >= 0 && fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1) == 0;
    if (file >= 0)
        close(file);
    return can;
}

mpool_status_t mpool_pmem_source(const char *directory, bool shareable, mpool_source_t *source)
{
    char *absolute = realpath(directory, NULL);
    if (!absolute)
        return errno == ENOMEM ? MPOOL_FAIL_METADATA()
                               : fail_directory(MPOOL_ERR_UNAVAILABLE, directory, errno);
    *source =
        mpool_pages_source((mpool_backing_t){MPOOL_PAGES_ANY, .scarce = true, .shareable = true});
    source->flags = MPOOL_SOURCE_ZEROED;
    source->arg = absolute;
    source->map = shareable ? map_shareable : map;
    source->punch = can_punch(absolute) ? source->punch : NULL;
    source->close = free;
    struct statvfs space;
    if (statvfs(absolute, &space) == 0)
        source->rank_capacity =
            space.f_blocks * space.f_frsize / (uint64_t)mpool_launcher_local_ranks().count;
    return MPOOL_OK;
}
