/* Takes every lock of the library around fork(), in one order, so the child finds none held. */
#ifndef MPOOL_UTIL_FORK_H
#define MPOOL_UTIL_FORK_H

#include <mpool/status.h>
#include <stdbool.h>

/* The library's lock order: a layer's locks are taken before those of the layers after it. */
typedef enum {
    MPOOL_LAYER_RUNTIME,
    MPOOL_LAYER_ATTACHMENTS,
    MPOOL_LAYER_MONITORS,
    MPOOL_LAYER_RCACHES,
    MPOOL_LAYER_HEAPS,
    MPOOL_LAYER_RANGE_HEAPS,
    MPOOL_LAYER_ADDRESS_MAP,
    MPOOL_LAYER_LEDGERS,
    MPOOL_LAYER_TRACE,
    MPOOL_LAYER_COUNT
} mpool_layer_t;

typedef struct {
    void (*lock)(void);
    void (*unlock)(bool in_child);
} mpool_fork_hooks_t;

/* Call before the layer first takes a lock; repeating it is harmless. */
mpool_status_t mpool_fork_watch(mpool_layer_t layer, const mpool_fork_hooks_t *hooks);

#endif
