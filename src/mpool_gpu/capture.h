/* Graph captures. A graph and its instances hold a CUDA user object, whose end says that they are
 * gone. */
#ifndef MPOOL_GPU_CAPTURE_H
#define MPOOL_GPU_CAPTURE_H

#include "mpool_gpu/driver.h"

typedef struct mpool_capture {
    mpool_list_t link;
    cuuint64_t id;
    atomic_bool is_gone;
    atomic_size_t holders;
} mpool_capture_t;

/* The capture that a stream is in, held for the caller; NULL if it has just ended. */
mpool_status_t mpool_capture_of(CUstream stream, mpool_capture_t **capture);

/* Both take NULL. */
mpool_capture_t *mpool_capture_hold(mpool_capture_t *capture);
void mpool_capture_drop(mpool_capture_t *capture);

static inline bool mpool_capture_lasts(const mpool_capture_t *capture)
{
    return capture && !capture->is_gone;
}

#endif
