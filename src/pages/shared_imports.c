/* The peer's side. Segments stay mapped between blocks, since faulting them in again is slow. */
#include "pages/pages.h"
#include "pages/shared_handle.h"
#include "util/error.h"
#include "util/lock.h"
#include "util/os.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_IDLE 64

typedef struct {
    mpool_list_t link;
    mpool_shared_handle_t contents; /* of its first block */
    int file;
    char *base;
    size_t open_blocks;
} import_t;

/* Under MPOOL_LOCK_REACH; the least recently opened first. */
static mpool_list_t imports = MPOOL_LIST_INIT(imports);

static import_t *import_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, import_t, link);
}

typedef struct {
    char text[48];
} path_t;

static path_t path_of(const mpool_shared_handle_t *contents)
{
    path_t path;
    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", contents->process, contents->file);
    return path;
}

/* 0, or an errno value. The exporter may have any file under that number by now. */
static int check_path(const mpool_shared_handle_t *contents)
{
    struct stat facts;
    if (stat(path_of(contents).text, &facts) != 0)
        return errno;
    return facts.st_dev == contents->device && facts.st_ino == contents->inode &&
                   (uint64_t)facts.st_size == contents->file_size
               ? 0
               : ENOENT;
}

static bool is_exported(int file, const mpool_shared_handle_t *contents)
{
    struct flock lock = mpool_shared_lock(F_WRLCK, contents->locked_byte);
    return fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_RDLCK && lock.l_len == 1;
}

static mpool_status_t fail_open(const mpool_shared_handle_t *contents, int error)
{
    if (error == ENOENT || error == ESRCH)
        return MPOOL_FAIL(MPOOL_ERR_NOT_FOUND,
                          "that export was withdrawn, or process %d has ended or is on another "
                          "machine or in another container",
                          contents->process);
    return MPOOL_FAIL(error == ENOMEM || error == EMFILE ? MPOOL_ERR_NO_MEMORY : MPOOL_ERR_SYSTEM,
                      "can't open the block of process %d: %s%s", contents->process,
                      mpool_errno_text(error),
                      error == EACCES ? "; it must be the same user's, and not set-user-ID" : "");
}

static void drop(import_t *import)
{
    const mpool_shared_handle_t *contents = &import->contents;
    if (import->base)
        munmap(import->base, contents->file_size);
    if (import->base ? mpool_os_is_same_file(import->file, contents->device, contents->inode)
                     : import->file >= 0)
        close(import->file);
    mpool_metadata_free(import);
}

/* Drops the idle segments that their exporters have given up, and those past the limit. */
static void prune(void)
{
    mpool_list_t dropped = MPOOL_LIST_INIT(dropped);
    size_t idle = 0;
    mpool_lock(MPOOL_LOCK_REACH);
    MPOOL_LIST_EACH (at, &imports)
        idle += import_of(at)->open_blocks == 0;
    MPOOL_LIST_EACH (at, &imports) {
        if (import_of(at)->open_blocks == 0 &&
            (idle-- > MOST_IDLE || check_path(&import_of(at)->contents))) {
            mpool_list_remove(at);
            mpool_list_append(&dropped, at);
        }
    }
    mpool_unlock(MPOOL_LOCK_REACH);
    MPOOL_LIST_EACH (at, &dropped)
        drop(import_of(at));
}

static int map_file(import_t *import)
{
    const mpool_shared_handle_t *contents = &import->contents;
    int error = check_path(contents);
    if (error)
        return error;
    import->file = mpool_os_above_streams(
        open(path_of(contents).text, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    if (import->file < 0)
        return errno;
    if (!is_exported(import->file, contents))
        return ENOENT;
    void *base =
        mmap(NULL, contents->file_size, PROT_READ | PROT_WRITE, MAP_SHARED, import->file, 0);
    import->base = base == MAP_FAILED ? NULL : base;
    return import->base ? 0 : errno;
}

static mpool_status_t add_import(const mpool_shared_handle_t *contents, char **base)
{
    prune();
    import_t *import = mpool_metadata_alloc(sizeof *import);
    if (!import)
        return MPOOL_FAIL_METADATA();
    *import = (import_t){.contents = *contents, .file = -1, .open_blocks = 1};
    int error = map_file(import);
    if (error) {
        drop(import);
        return fail_open(contents, error);
    }
    *base = import->base;
    mpool_lock(MPOOL_LOCK_REACH);
    mpool_list_append(&imports, &import->link);
    mpool_unlock(MPOOL_LOCK_REACH);
    return MPOOL_OK;
}

/* The segment's base, if it is mapped already and the export still stands; otherwise NULL. */
static char *reuse_import(const mpool_shared_handle_t *contents)
{
    char *base = NULL;
    mpool_lock(MPOOL_LOCK_REACH);
    for (mpool_list_t *at = imports.prev; at != &imports && !base; at = at->prev) {
        import_t *import = import_of(at);
        if (import->contents.inode == contents->inode &&
            import->contents.device == contents->device &&
            import->contents.file_size == contents->file_size &&
            is_exported(import->file, contents)) {
            import->open_blocks++;
            base = import->base;
            mpool_list_remove(at);
            mpool_list_append(&imports, at);
        }
    }
    mpool_unlock(MPOOL_LOCK_REACH);
    return base;
}

mpool_status_t mpool_shared_open(const mpool_handle_t *handle, int device, void **ptr, size_t *size)
{
    (void)device;
    mpool_shared_handle_t contents;
    mpool_status_t status = mpool_shared_read(handle, &contents);
    char *base = status == MPOOL_OK ? reuse_import(&contents) : NULL;
    if (status == MPOOL_OK && !base)
        status = add_import(&contents, &base);
    if (base) {
        *ptr = base + contents.offset;
        *size = contents.block_size;
    }
    return status;
}

mpool_status_t mpool_shared_close(void *ptr)
{
    bool found = false;
    mpool_lock(MPOOL_LOCK_REACH);
    for (mpool_list_t *at = imports.prev; at != &imports && !found; at = at->prev) {
        import_t *import = import_of(at);
        found = import->open_blocks &&
                (uintptr_t)ptr - (uintptr_t)import->base < import->contents.file_size;
        import->open_blocks -= found;
    }
    mpool_unlock(MPOOL_LOCK_REACH);
    return found ? MPOOL_OK : MPOOL_ERR_NOT_SUPPORTED;
}
