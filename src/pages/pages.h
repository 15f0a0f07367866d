/* Anonymous host pages of each size: the part of a source that the host components share. */
#ifndef MPOOL_PAGES_PAGES_H
#define MPOOL_PAGES_PAGES_H

#include "pages/numa.h"
#include "util/param.h"

#include <mpool/heap.h>
#include <sched.h>

/* In the order of the hint's choices. */
typedef enum {
    MPOOL_PAGES_4K,
    MPOOL_PAGES_THP,
    MPOOL_PAGES_2M,
    MPOOL_PAGES_1G,
    MPOOL_PAGES_ANY /* no hint: as the kernel is set up */
} mpool_pages_t;

#define MPOOL_PAGE_SIZE_CHOICES "4K|thp|2M|1G"
#define MPOOL_PAGE_SIZE_HELP "Small pages, transparent huge pages, or reserved huge pages (hugetlb)"
#define MPOOL_PAGE_SIZE_HINT                                                                       \
    {                                                                                              \
        MPOOL_OPTION("page_size", MPOOL_TYPE_CHOICE, MPOOL_PAGE_SIZE_HELP),                        \
            .choices = MPOOL_PAGE_SIZE_CHOICES                                                     \
    }

#define MPOOL_POLICY_CHOICES "bind_local|bind_all|preferred_local|interleave_local|interleave_all"
#define MPOOL_POLICY_HELP "Which nodes of that type to use, and what happens when they are full"

#define MPOOL_DIR_HELP "PMEM: the directory for its files"
#define MPOOL_NODE_HINTS                                                                           \
    {MPOOL_OPTION("node", MPOOL_TYPE_LIST, "The NUMA nodes to use")},                              \
    {                                                                                              \
        MPOOL_OPTION("near", MPOOL_TYPE_TEXT,                                                      \
                     "Beside this device: a name such as mlx5_0, or a PCI address")                \
    }

#define MPOOL_HOST_TYPES "dram|hbw|dax_kmem|pmem|highest_bandwidth|lowest_latency|highest_capacity"

/* Asked last, since shareable=yes with no other hint means device memory wherever there is some. */
#define MPOOL_SHAREABLE_HINT                                                                       \
    {                                                                                              \
        MPOOL_OPTION("shareable", MPOOL_TYPE_BOOL, "Other processes can open its blocks"),         \
            .tier = MPOOL_BOTH_TIERS, .asked_last = true                                           \
    }

/* How a source's segments are backed, on whichever nodes. */
typedef struct {
    mpool_pages_t pages;
    bool scarce;    /* populated at once */
    bool inherited; /* by a forked child, even if it is scarce */
    bool shareable; /* a nameless file for each */
} mpool_backing_t;

static inline mpool_backing_t mpool_backing_of(const mpool_request_t *request, mpool_pages_t pages)
{
    return (mpool_backing_t){pages, .shareable = mpool_request_number(request, "shareable", false),
                             .inherited = mpool_param("mpool_base_inherit").number};
}

extern const mpool_option_t mpool_pages_params[];

/* That of the CPU which this thread is on. */
static inline unsigned mpool_source_domain(const mpool_source_t *source)
{
    size_t cpu = (size_t)sched_getcpu();
    return cpu < source->cpu_count ? source->cpu_domains[cpu] : 0;
}

static inline mpool_pages_t mpool_pages_of(const mpool_request_t *request)
{
    return (mpool_pages_t)mpool_request_number(request, "page_size", MPOOL_PAGES_ANY);
}

static inline bool mpool_pages_are_reserved(mpool_pages_t pages)
{
    return pages == MPOOL_PAGES_2M || pages == MPOOL_PAGES_1G;
}

/* The `traits` of a component whose memory is always the host's. */
static inline unsigned mpool_pages_traits(const mpool_request_t *request)
{
    (void)request;
    return MPOOL_TRAIT_HOST_MEMORY | MPOOL_TRAIT_MAY_FALL_BACK;
}

size_t mpool_pages_size(mpool_pages_t pages);

/* The sum of a sysfs count of reserved pages, over these nodes or the whole machine. */
uint64_t mpool_pages_count(mpool_pages_t pages, const mpool_set_t *nodes, const char *file);

/* For a query: are there such pages, on these nodes if given? */
mpool_status_t mpool_pages_check(mpool_pages_t pages, const mpool_set_t *nodes);

/* For a query: do they go with the hints `size` and `shareable`? */
mpool_status_t mpool_pages_check_hints(const mpool_request_t *request, mpool_pages_t pages);

/* Fails if the job could never have this much memory. */
mpool_status_t mpool_pages_check_host_holds(size_t size);

/* A source without `map`, `place` and `arg`. */
mpool_source_t mpool_pages_source(mpool_backing_t backing);

/* Maps the segment, without placing it. */
mpool_status_t mpool_pages_map(mpool_segment_t *segment, mpool_pages_t pages);

/* Words the failure of an mmap, from errno. */
mpool_status_t mpool_pages_fail_map(size_t size, mpool_pages_t pages);

/* Says how many reserved pages are free, on these nodes if given, and how to add more. */
mpool_status_t mpool_pages_fail_reserve(mpool_status_t status, mpool_pages_t pages,
                                        const mpool_set_t *nodes);

#endif
