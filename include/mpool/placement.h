/* Where memory is, by the kernel's own account. None of this needs mpool_init(). */
#ifndef MPOOL_PLACEMENT_H
#define MPOOL_PLACEMENT_H

#include <mpool/status.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The part of a range that lies on one NUMA node. Later releases may add fields. */
typedef struct {
    size_t struct_size;
    int node; /**< -1 for pages that are on none: not touched yet, swapped out, or DAX. */
    uint64_t bytes;
    /** Of the range's first mapping; the huge size where transparent huge pages back most of it. */
    uint64_t page_size;
} mpool_location_t;

typedef void (*mpool_location_fn)(const mpool_location_t *location, void *arg);

/**
 * Reports each node that backs a range of host memory, in order, without touching it. Size 0
 * means all of the block at `ptr`. It reads /proc/self/smaps, so it is not for a hot path.
 */
MPOOL_API mpool_status_t mpool_locate(const void *ptr, size_t size, mpool_location_fn report,
                                      void *arg);

/** One NUMA node with memory. Its strings last for the callback. Later releases may add fields. */
typedef struct {
    size_t struct_size;
    int node;
    const char *type;  /**< "dram", "hbw", "dax_kmem" or "other". */
    const char *hints; /**< What selects it; empty if the job's cpuset forbids it. */
    uint64_t total, free;
    uint64_t bandwidth;  /**< Bytes a second, read from its nearest CPUs; 0 if unknown. */
    uint64_t latency_ns; /**< Likewise. */
    uint64_t pages_2m, free_pages_2m, pages_1g, free_pages_1g; /**< Reserved huge pages. */
} mpool_node_t;

typedef void (*mpool_node_fn)(const mpool_node_t *node, void *arg);

/** Reports each node. */
MPOOL_API mpool_status_t mpool_list_nodes(mpool_node_fn report, void *arg);

#ifdef __cplusplus
}
#endif
#endif
