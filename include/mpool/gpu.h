/*
 * Pools of CUDA memory (type=cuda:device, cuda:managed, cuda:host): stream order, and sharing
 * between processes. This header needs no CUDA header.
 *
 * mpool_free() and mpool_realloc() assume that no queued work uses the block any more, and do not
 * wait for that. mpool_alloc() returns a block that any stream may use at once. A block from
 * mpool_gpu_alloc() may still have its last owner's work queued on the stream, so free it with
 * mpool_gpu_free(), or synchronize the stream first.
 */
#ifndef MPOOL_GPU_H
#define MPOOL_GPU_H

#include <mpool/mpool.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Allocates a block for work that is queued on `stream` from now on. `stream` is a CUstream or
 * cudaStream_t of the device's primary context. NULL is the legacy default stream, however the
 * caller was compiled; pass cudaStreamPerThread for that one. Zeroing is queued on the stream.
 * On a stream that is being captured, the block stays the graph's until that and its instances
 * are gone, even once it is freed.
 */
MPOOL_API void *mpool_gpu_alloc(mpool_t *pool, size_t size, size_t align, unsigned flags,
                                void *stream);

/**
 * Frees a block that work queued on `stream` may still use. That stream can have it again at
 * once, and others once that work is done. A NULL pool is the pointer's owner.
 */
MPOOL_API mpool_status_t mpool_gpu_free(mpool_t *pool, void *ptr, void *stream);

/**
 * Says that a second stream uses the block too, so mpool_gpu_free() must order its reuse after that
 * stream's work. The stream must last until then. If it is cudaStreamPerThread, a free in another
 * thread orders that through the legacy stream, and so fails while a blocking stream is captured.
 */
MPOOL_API mpool_status_t mpool_gpu_record_stream(void *ptr, void *stream);

#define MPOOL_GPU_TO_HOST (-1)

/** Queues a move of managed memory to a device, or to the host. Size 0 means all of the block. */
MPOOL_API mpool_status_t mpool_gpu_prefetch(void *ptr, size_t size, int device, void *stream);

/** The rest is <mpool/share.h> for device memory alone. A mpool_handle_t has the same bytes. */
typedef struct {
    unsigned char bytes[128];
} mpool_gpu_handle_t;

/**
 * Exports a live block of a pool with shareable=yes. Its segment then stays allocated, even past
 * the pool's end, until each export of it is withdrawn.
 */
MPOOL_API mpool_status_t mpool_gpu_export(const void *ptr, mpool_gpu_handle_t *handle);

/** Ends one export. Peers must have called mpool_gpu_close() and mpool_gpu_close_idle() first. */
MPOOL_API mpool_status_t mpool_gpu_withdraw(const mpool_gpu_handle_t *handle);

/** Opens an exported block for use on a device. Each segment is opened only once. */
MPOOL_API mpool_status_t mpool_gpu_open(const mpool_gpu_handle_t *handle, int device, void **ptr,
                                        size_t *size);

/** Ends one mpool_gpu_open(). The segment stays open, for the next block in it. */
MPOOL_API mpool_status_t mpool_gpu_close(void *ptr);

/** Closes the segments in which no block is open. */
MPOOL_API mpool_status_t mpool_gpu_close_idle(void);

#ifdef __cplusplus
}
#endif
#endif
