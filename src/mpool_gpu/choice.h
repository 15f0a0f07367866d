/* Which GPU a request means, and how many of the host's ranks use it too. */
#ifndef MPOOL_GPU_CHOICE_H
#define MPOOL_GPU_CHOICE_H

#include "mpool_gpu/driver.h"

#include <mpool/component.h>

mpool_status_t mpool_gpu_choose(const mpool_request_t *request, mpool_device_t *device);

/* For the hint `share`: the device's memory, divided by those ranks. */
mpool_status_t mpool_gpu_rank_capacity(const mpool_request_t *request, const mpool_device_t *device,
                                       uint64_t *capacity);

/* Once: if nobody chose the device, and the caller is working on another. */
void mpool_gpu_warn_if_not_current(const mpool_request_t *request, const mpool_device_t *device);

#endif
