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
} mpool_segment_t;

/** Flags of a source. */
#define MPOOL_SOURCE_ZEROED 0x1U /**< A new segment reads as zeros. */
#define MPOOL_SOURCE_ALIGNS 0x2U /**< `map` honours any alignment. */
#define MPOOL_SOURCE_FRUGAL 0x4U /**< No idle segments and small caches, unless hints differ. */

/** Where a heap's memory comes from. Any thread may call it; only `discard` runs under a lock. */
typedef struct {
    size_t struct_size;    /**< sizeof(mpool_source_t) */
    void *arg;             /**< The first argument of each function. */
    unsigned capabilities; /**< The pool's MPOOL_CAN_* bits. */
    unsigned flags;
    size_t granularity;   /**< A power of two, at least 4096; 0 for the system's page size. */
    size_t default_align; /**< What alignment 0 means; 0 for 16. */

    /** Takes a segment. After MPOOL_ERR_NO_MEMORY the heap may ask for a smaller one. */
    mpool_status_t (*map)(void *arg, mpool_segment_t *segment);
    void (*unmap)(void *arg, const mpool_segment_t *segment);
    /** Optional: drops the contents of part of a segment, which stays usable. No mpool calls. */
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
     * Optional: gives back whole granules of a segment for good, when memory is short and on a
     * trim. The heap never uses them again, and `unmap` later gets the segment with its holes.
     */
    void (*punch)(void *arg, const mpool_segment_t *segment, void *base, size_t size);
} mpool_source_t;

/** Rows for the table of hints of a component that uses mpool_heap_create(), which reads them. */
#define MPOOL_HEAP_HINTS                                                                           \
    {MPOOL_OPTION("size", MPOOL_TYPE_SIZE, "The most that the pool may take from its source"),     \
     .min = 1, .max = INT64_MAX},                                                                  \
        {MPOOL_OPTION("idle_keep", MPOOL_TYPE_SIZE, "mpool_base_idle_keep for this pool")},        \
    {                                                                                              \
        MPOOL_OPTION("thread_cache", MPOOL_TYPE_SIZE, "mpool_base_thread_cache for this pool")     \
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

#ifdef __cplusplus
}
#endif
#endif
