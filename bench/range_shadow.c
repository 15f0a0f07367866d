/* The range workload on the shadow allocator, which frees by index. */
#include "measure.h"

#include <mpool/shadow.h>

typedef mpool_shadow_t *range_t;
typedef uint64_t handle_t;

static range_t range_open(uint64_t count)
{
    range_t range = NULL;
    require(mpool_shadow_create(count, &range) == MPOOL_OK, "mpool_shadow_create");
    return range;
}

static void range_close(range_t range)
{
    mpool_shadow_destroy(range);
}

ALWAYS_INLINE bool range_alloc(range_t range, uint32_t size, handle_t *handle)
{
    return mpool_shadow_alloc(range, size, 1, handle) == MPOOL_OK;
}

ALWAYS_INLINE void range_free(range_t range, handle_t handle)
{
    require(mpool_shadow_free(range, handle) == MPOOL_OK, "mpool_shadow_free");
}

#include "range_workload.h"
