/*
 * Blocks that were freed on a stream, each with an event recorded behind the work that may use it.
 * The heap has them marked as lent, so its fast path never takes one. Streams are known by their
 * id, which unlike a handle is never reused.
 */
#ifndef MPOOL_GPU_PENDING_H
#define MPOOL_GPU_PENDING_H

#include "mpool_gpu/driver.h"
#include "util/list.h"

#include <mpool/component.h>

#define MPOOL_PENDING_BUCKETS 1024U

typedef struct {
    const mpool_device_t *device;
    mpool_module_t *heap;
    mpool_mutex_t lock; /* never held over a call of the driver */
    _Atomic uint64_t blocks;
    atomic_uint in_transit;     /* no longer here, and not yet the heap's */
    _Atomic uint64_t collected; /* how many the heap has got so far */
    uint64_t bytes, reuses, last_serial;
    mpool_list_t all, spare; /* the oldest first; spare records keep their events */
    mpool_list_t by_address[MPOOL_PENDING_BUCKETS], by_size[MPOOL_PENDING_BUCKETS];
} mpool_pending_t;

typedef struct {
    CUstream handle;
    unsigned long long id;
} mpool_stream_t;

void mpool_pending_init(mpool_pending_t *pending, const mpool_device_t *device,
                        mpool_module_t *heap);
void mpool_pending_destroy(mpool_pending_t *pending);

/* These three need the device's context. */
mpool_status_t mpool_pending_add(mpool_pending_t *pending, void *block, mpool_stream_t stream);

/* A block of about this size that the same stream freed, or NULL. */
void *mpool_pending_reuse(mpool_pending_t *pending, size_t size, size_t align,
                          mpool_stream_t stream);

/* The smallest block that fits, of any stream, or NULL. This stream is made to wait for it. */
void *mpool_pending_borrow(mpool_pending_t *pending, size_t size, size_t align,
                           mpool_stream_t stream);

/* Gives the heap the blocks whose work is done, as far as a few queries show. */
void mpool_pending_collect(mpool_pending_t *pending);

/* Gives the heap every block, waiting on the host for their work. */
void mpool_pending_wait(mpool_pending_t *pending);

bool mpool_pending_has(mpool_pending_t *pending, const void *block);

/* Corrects the heap's figures, which count these blocks as live. */
void mpool_pending_count(mpool_pending_t *pending, mpool_stats_t *stats);

#endif
