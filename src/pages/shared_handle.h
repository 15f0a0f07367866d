/* What the exporter of a host block tells its peers. */
#ifndef MPOOL_PAGES_SHARED_HANDLE_H
#define MPOOL_PAGES_SHARED_HANDLE_H

#include "util/block_errors.h"
#include "util/hash.h"

#include <fcntl.h>
#include <mpool/share.h>
#include <string.h>

#define MPOOL_SHARED_TAG "mpoolh1"

typedef struct {
    char tag[8];
    int32_t process, file;
    uint64_t device, inode, file_size;
    uint64_t locked_byte;
    uint64_t offset, block_size;
    char unused[56];
    uint64_t checksum;
} mpool_shared_handle_t;

_Static_assert(sizeof(mpool_shared_handle_t) == sizeof(mpool_handle_t), "it fills a handle");

static inline uint64_t mpool_shared_checksum(const mpool_shared_handle_t *contents)
{
    return mpool_hash_bytes(contents, offsetof(mpool_shared_handle_t, checksum));
}

static inline mpool_status_t mpool_shared_read(const mpool_handle_t *handle,
                                               mpool_shared_handle_t *contents)
{
    memcpy(contents, handle, sizeof *contents);
    return contents->checksum == mpool_shared_checksum(contents) &&
                   contents->offset < contents->file_size &&
                   contents->block_size <= contents->file_size - contents->offset
               ? MPOOL_OK
               : MPOOL_FAIL_NOT_A_HANDLE();
}

static inline struct flock mpool_shared_lock(short type, uint64_t byte)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
}

/* The peer's side. */
mpool_status_t mpool_shared_open(const mpool_handle_t *handle, int device, void **ptr,
                                 size_t *size);
mpool_status_t mpool_shared_close(void *ptr);

#endif
