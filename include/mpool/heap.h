/*
 * The heap: turns a source of segments into a module with size classes, thread caches, pointer
 * checks and statistics. It never touches the segments, except to copy and zero for the caller.
 */
#ifndef MPOOL_HEAP_H
#define MPOOL_HEAP_H

#include <mpool/component.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One piece of a source's memory. The heap owns the struct; later releases may add fields. */
typedef struct {
    size_t struct_size;
    size_t size;     /**< A multiple of the source's granularity. */
    size_t align;    /**< For `base`. The granularity, unless MPOOL_SOURCE_ALIGNS allows more. */
    unsigned domain; /**< See `cpu_domains`. `map` changes it if the thread has moved. */
    void *base;      /**< Set by `map`. */
    void *handle;    /**< For the source's own use. */
    size_t fallback; /**< Set by `map`: bytes that are plain DRAM in place of what was asked. */
    /**
     * Set by `map` if it joins separate pieces of this size. `punch` then gets only whole ones,
     * and no registrar gets more than one.
     */
    size_t piece;
    bool is_registered; /**< A registrar will pin it, so `map` should make it one piece. */
} mpool_segment_t;

/** Flags of a source. */
#define MPOOL_SOURCE_ZEROED 0x1U /**< A new segment reads as zeros. */
#define MPOOL_SOURCE_ALIGNS 0x2U /**< `map` honours any alignment. */
#define MPOOL_SOURCE_FRUGAL 0x4U /**< No idle segments and small caches, unless hints differ. */
#define MPOOL_SOURCE_DISCARD_ZEROES 0x8U /**< What `discard` drops reads as zeros. */
#define MPOOL_SOURCE_EXACT 0x10U /**< Segments fit their blocks, so that none is stranded. */

/** Where a heap's memory comes from. Any thread may call it, with no lock held. */
struct mpool_source {
    size_t struct_size;    /**< sizeof(mpool_source_t) */
    void *arg;             /**< The first argument of each function. */
    unsigned capabilities; /**< The pool's MPOOL_CAN_* bits. */
    unsigned flags;
    size_t granularity;   /**< A power of two, at least 4096; 0 for the system's page size. */
    size_t default_align; /**< What alignment 0 means; 0 for 16. */

    /** Takes a segment. After MPOOL_ERR_NO_MEMORY the heap may ask for a smaller one. */
    mpool_status_t (*map)(void *arg, mpool_segment_t *segment);
    void (*unmap)(void *arg, const mpool_segment_t *segment);
    /** Optional: drops the contents of whole granules that have been free a while. They stay
     * usable. */
    void (*discard)(void *arg, void *base, size_t size);
    /** Optional with MPOOL_CAN_CPU_ACCESS. Without it, moving and zeroing blocks need them. */
    mpool_copy_fn copy;
    mpool_zero_fn zero;
    /** Optional: the last call, after every segment has gone back. */
    void (*close)(void *arg);

    /**
     * Optional, for memory that must be local to the thread that allocates: each CPU's domain,
     * counted from 0. Blocks of two domains never mix. The table must last until `close`.
     */
    const uint16_t *cpu_domains;
    size_t cpu_count;

    /**
     * Optional: gives back whole granules of a segment for good, but keeps their addresses. That is
     * when memory is short and, without `discard`, in its place. The heap never uses them again,
     * and `unmap` later gets the segment with its holes.
     */
    void (*punch)(void *arg, const mpool_segment_t *segment, void *base, size_t size);

    /** Optional: the bytes that a share, such as size=50%, is of. Without it, shares fail. */
    uint64_t capacity;

    /**
     * Optional: makes a segment without holes `size` long, keeping its contents without a copy. It
     * updates `segment->size`, and `base` if the pages move. False leaves the segment as it was.
     */
    bool (*remap)(void *arg, mpool_segment_t *segment, size_t size);

    /**
     * Optional, for mpool_place(): moves the pages at `range->base`, which someone else mapped, to
     * where `map` would put them, and sets `fallback` as that does. `flags` is as in a module.
     */
    mpool_status_t (*place)(void *arg, mpool_segment_t *range, unsigned flags);
    void (*unplace)(void *arg, const mpool_segment_t *range); /**< Optional. */

    /** For MPOOL_SHARE_HINT: this rank's even part of the memory that it shares with others. */
    uint64_t rank_capacity;
};

/**
 * Opens the source that these hints select, without a pool or a heap. Set `struct_size` first,
 * and call the source's `close`, if it has one, last. `size=` limits only heaps, so nothing here;
 * `fallback=` needs a pool, and is refused.
 */
MPOOL_API mpool_status_t mpool_source_open(const char *hints, mpool_source_t *source);

/** Rows for the table of hints of a component that uses mpool_heap_create(), which reads them. */
#define MPOOL_HEAP_HINTS                                                                           \
    {MPOOL_OPTION("size", MPOOL_TYPE_SIZE, "The most that the pool may take from its source"),     \
     .min = 1, .max = INT64_MAX},                                                                  \
        MPOOL_HEAP_TUNING_HINTS

/** Another such row, for a source that sets `rank_capacity`. */
#define MPOOL_SHARE_HINT                                                                           \
    {                                                                                              \
        MPOOL_OPTION("share", MPOOL_TYPE_SHARE,                                                    \
                     "The part of this memory that the job may take, split evenly between the "    \
                     "ranks that use it")                                                          \
    }

/** MPOOL_HEAP_HINTS without `size`, for a component that declares that itself. */
#define MPOOL_HEAP_TUNING_HINTS                                                                    \
    {MPOOL_OPTION("idle_keep", MPOOL_TYPE_SIZE, "mpool_base_idle_keep for this pool"),             \
     .tier = MPOOL_BOTH_TIERS},                                                                    \
    {                                                                                              \
        MPOOL_OPTION("thread_cache", MPOOL_TYPE_SIZE, "mpool_base_thread_cache for this pool"),    \
            .tier = MPOOL_BOTH_TIERS                                                               \
    }

/** Makes a heap, from a component's `create`. It copies `source`; failure does not `close` it. */
MPOOL_API mpool_status_t mpool_heap_create(const mpool_request_t *request,
                                           const mpool_source_t *source, mpool_module_t **module);

/**
 * Makes a module that carves the caller's range in the request's options, in units of 16 bytes.
 * It has no size classes or caches, so every unit can be allocated and offsets depend only on
 * the sequence of calls.
 */
MPOOL_API mpool_status_t mpool_heap_over_range(const mpool_request_t *request,
                                               mpool_module_t **module);

/** One fixed range of a component's own memory. */
typedef struct {
    size_t struct_size; /**< sizeof(mpool_range_t) */
    void *base;
    size_t size;
    size_t unit;           /**< What it is carved in: a power of two; 0 for 16. */
    size_t default_align;  /**< What alignment 0 means; 0 for 16. */
    unsigned capabilities; /**< The pool's MPOOL_CAN_* bits. */
    const char *remedy;    /**< Optional: what to raise when it is full. It must last. */
    void *arg;             /**< The first argument of each function. */
    mpool_copy_fn copy;    /**< As in a source. */
    mpool_zero_fn zero;
    void (*close)(void *arg); /**< Optional: gives the range back. Failure does not call it. */
} mpool_range_t;

/** Makes the same kind of module over such a range, from a component's `create`. */
MPOOL_API mpool_status_t mpool_heap_create_fixed(const mpool_request_t *request,
                                                 const mpool_range_t *range,
                                                 mpool_module_t **module);

#ifdef __cplusplus
}
#endif
#endif
