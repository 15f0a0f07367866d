/*
 * Moving pages that someone else mapped to a pool's memory, and where memory is by the kernel's
 * own account.
 */
#ifndef MPOOL_PLACEMENT_H
#define MPOOL_PLACEMENT_H

#include <mpool/mpool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Moves whole pages that someone else mapped to where the pool's memory is. Their contents and
 * addresses stay. The range counts as a block in the statistics and against `size=`, mpool_find()
 * answers for it, and it may hold another pool. A failure leaves it usable:
 * - MPOOL_ERR_NOT_SUPPORTED: existing pages can't become PMEM files, hugetlb or a device's memory.
 * - MPOOL_ERR_NO_MEMORY: they don't fit.
 * - MPOOL_ERR_BUSY: they are pinned, or another process has them mapped too.
 */
MPOOL_API mpool_status_t mpool_place(mpool_t *pool, void *base, size_t size);

/** Ends one mpool_place(), before the owner unmaps the range. A NULL pool is the range's own. */
MPOOL_API mpool_status_t mpool_unplace(mpool_t *pool, void *base, size_t size);

/**
 * For a runtime that pins memory as it maps it. Fails as placing `size` bytes would; otherwise
 * calls `map`, unless that is NULL, and the pages that this thread first touches in it start out in
 * the pool's memory. Call mpool_place() on the range afterwards, which checks and counts them.
 */
MPOOL_API mpool_status_t mpool_place_ahead(mpool_t *pool, size_t size, void (*map)(void *arg),
                                           void *arg);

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
 * Reports each node that backs a range of host memory, in order, and takes no new page. Size 0
 * means all of the block at `ptr`. It reads /proc/self/smaps, so it is not for a hot path.
 * Neither this nor mpool_list_nodes() needs mpool_init().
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
