/* The segment's placement hints, which a host component's source carries out. */
#ifndef MPOOL_SHADOW_PLACEMENT_H
#define MPOOL_SHADOW_PLACEMENT_H

#include "mpool_shadow/segment.h"

/* For a query. A request without placement hints passes. */
mpool_status_t mpool_shadow_check_placement(const mpool_request_t *request);

/* mpool_ucx_segment_open() for memory of the component's own, where the hints say. */
mpool_status_t mpool_shadow_open_placed(const mpool_request_t *request,
                                        mpool_ucx_segment_t *segment);

/* After mpool_ucx_segment_close(), and after a failure of the last. */
void mpool_shadow_close_placement(const mpool_ucx_segment_t *segment);

#endif
