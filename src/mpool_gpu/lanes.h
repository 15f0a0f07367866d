/*
 * A lane is the free memory of one stream, with an event behind the last work that may use it.
 * Streams are known by their id, which unlike a handle is never reused.
 */
#ifndef MPOOL_GPU_LANES_H
#define MPOOL_GPU_LANES_H

#include "mpool_gpu/capture.h"
#include "mpool_gpu/pieces.h"

typedef struct {
    CUstream handle;
    unsigned long long id;
    mpool_capture_t *capture; /* that it is in, or NULL */
} mpool_stream_t;

/* A stream reuses only the lane whose two captures are both its own, or both none. */
typedef struct {
    unsigned long long stream; /* 0 for none */
    mpool_capture_t *allocated_in, *freed_in;
} mpool_lane_key_t;

typedef struct {
    mpool_list_t link;
    mpool_lane_key_t key;
    CUevent event;
    unsigned users; /* threads that use it outside the lock; an empty lane without any is reused */
    mpool_free_list_t free;
} mpool_lane_t;

typedef struct {
    const mpool_device_t *device;
    mpool_mutex_t lock; /* guards all below; never held over a call of the driver */
    mpool_pieces_t pieces;
    mpool_list_t all; /* lanes are freed only at the end */
} mpool_lanes_t;

void mpool_lanes_init(mpool_lanes_t *lanes, const mpool_device_t *device);
void mpool_lanes_destroy(mpool_lanes_t *lanes);

/* These two are under the lock. The second counts the lanes that a graph keeps. */
mpool_lane_t *mpool_lanes_find(mpool_lanes_t *lanes, mpool_lane_key_t key);
uint64_t mpool_lanes_in_graphs(const mpool_lanes_t *lanes);

/* The rest take the lock. This finds or makes a lane, with the caller as a user. */
mpool_status_t mpool_lanes_use(mpool_lanes_t *lanes, mpool_lane_key_t key, mpool_lane_t **lane);

/* Makes the memory ready whose work is done, or with `waits` once it is. It needs a relaxed visit.
 */
mpool_status_t mpool_lanes_collect(mpool_lanes_t *lanes, bool waits);

/* Has a stream wait for other streams, and take their free memory, until it has such a piece. */
mpool_status_t mpool_lanes_borrow(mpool_lanes_t *lanes, const mpool_stream_t *stream, size_t size,
                                  size_t align);

#endif
