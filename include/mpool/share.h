/*
 * Blocks that the other processes of a node can open: those of any pool with shareable=yes, on the
 * host or on a device. Call these after mpool_init().
 */
#ifndef MPOOL_SHARE_H
#define MPOOL_SHARE_H

#include <mpool/mpool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** An exported block as plain bytes, to send to another process of the same user and machine. */
typedef struct {
    unsigned char bytes[128];
} mpool_handle_t;

/**
 * Exports a live block. Its segment then stays allocated, even past the pool's end, until each
 * export of it is withdrawn.
 */
MPOOL_API mpool_status_t mpool_export(const void *ptr, mpool_handle_t *handle);

/** Ends one export, once the peers have closed it. Withdraw a block before freeing it. */
MPOOL_API mpool_status_t mpool_withdraw(const mpool_handle_t *handle);

/**
 * Opens an exported block. `device` is the CUDA device that will use it, and means nothing for host
 * memory. `size` may be NULL. A damaged handle gives MPOOL_ERR_INVALID. A host block that was
 * withdrawn, or whose process has ended, gives MPOOL_ERR_NOT_FOUND.
 */
MPOOL_API mpool_status_t mpool_open(const mpool_handle_t *handle, int device, void **ptr,
                                    size_t *size);

/** Ends one mpool_open(). The segment stays mapped, for the next block in it. */
MPOOL_API mpool_status_t mpool_close(void *ptr);

#ifdef __cplusplus
}
#endif
#endif
