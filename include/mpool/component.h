/*
 * Writing a component: a kind of memory. Most give <mpool/heap.h> a segment source and get their
 * module from it; the module's slots matter only to one that brings its own allocator.
 *
 * Every function here that fails does so through MPOOL_FAIL().
 */
#ifndef MPOOL_COMPONENT_H
#define MPOOL_COMPONENT_H

#include <mpool/mpool.h>
#include <mpool/param.h>
#include <mpool/share.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A component built for another version is refused. Structs grow by `struct_size` instead. */
#define MPOOL_INTERFACE_VERSION 1U

/** What a pool is asked to be. It lasts for one call of a component's function. */
typedef struct mpool_request mpool_request_t;

typedef struct mpool_module mpool_module_t;

/** Where a heap's memory comes from; see <mpool/heap.h>. */
typedef struct mpool_source mpool_source_t;

/**
 * An allocator, usually the first member of the component's own struct. Any thread may call any
 * slot at any time. A NULL slot is "not supported". mpool has dealt with NULL pointers and size 0
 * already, and `align` is a power of two.
 */
struct mpool_module {   /* NOLINT(clang-analyzer-optin.performance.Padding): it grows at the end */
    size_t struct_size; /**< sizeof(mpool_module_t) */
    unsigned capabilities; /**< MPOOL_CAN_*; mpool sets MPOOL_CAN_ALLOC from `alloc`. */
    size_t default_align;  /**< What alignment 0 means; 0 for 16. */

    mpool_status_t (*alloc)(mpool_module_t *module, size_t size, size_t align, unsigned flags,
                            void **block);
    mpool_status_t (*realloc)(mpool_module_t *module, void *block, size_t size, void **resized);
    mpool_status_t (*free)(mpool_module_t *module, void *block);
    /** Hears mpool_release_memory(), before the pool's callbacks do. */
    mpool_status_t (*release_memory)(mpool_module_t *module, void *base, size_t size);
    /** Gives everything back, live blocks and the module itself too. */
    void (*finalize)(mpool_module_t *module);

    /** The usable size and alignment of a live block; false, with no error, if there is none. */
    bool (*inspect)(mpool_module_t *module, const void *block, size_t *size, size_t *align);
    mpool_status_t (*trim)(mpool_module_t *module);
    /** Fills in the zeroed `stats`. Without this slot, mpool counts the blocks itself. */
    void (*stats)(mpool_module_t *module, mpool_stats_t *stats);
    /**
     * Finds the live block that holds this range and marks it as lent to another pool, or clears
     * the mark. `free` and `realloc` refuse a marked block with MPOOL_ERR_BUSY.
     */
    mpool_status_t (*lend)(mpool_module_t *module, void *base, size_t size, bool lent,
                           void **block);
    /** For memory that the CPU must not touch; `arg` is the module. */
    mpool_copy_fn copy;
    mpool_zero_fn zero;
    /**
     * The half of `realloc` that never moves; running out of room is no error. A module that
     * has it keeps no data of its own in the memory that it claims.
     */
    mpool_status_t (*resize)(mpool_module_t *module, void *block, size_t size, bool *resized);
    /** Starts the peaks of `stats` again from the present figures. */
    mpool_status_t (*reset_peak)(mpool_module_t *module);

    /**
     * `alloc` and `free` in the order of a device's stream. Only the component's own entry points
     * call these, through the pool's layers, so they define what `stream` is and who zeroes.
     */
    mpool_status_t (*stream_alloc)(mpool_module_t *module, size_t size, size_t align,
                                   unsigned flags, void *stream, void **block);
    mpool_status_t (*stream_free)(mpool_module_t *module, void *block, void *stream);
    /**
     * What the module offers beyond these slots, by a name that starts with its component's; or
     * NULL. In a pool with two tiers, `block` chooses between them; it may be NULL.
     */
    void *(*extension)(mpool_module_t *module, const char *name, const void *block);

    /**
     * For a wrapper: the module from <mpool/heap.h> that it wraps. That one then serves the slots
     * that are NULL here, and gives `capabilities` and `default_align` where they are 0. A
     * `finalize` of the wrapper's own must call the inner one's.
     */
    mpool_module_t *inner;
    /** Hits in the inner heap's thread caches may skip the wrapper, at a plain pool's speed. */
    bool bypass_on_hit;

    /** mpool_place() and mpool_unplace(), for whole pages. */
    mpool_status_t (*place)(mpool_module_t *module, void *base, size_t size, unsigned flags);
    mpool_status_t (*unplace)(mpool_module_t *module, void *base, size_t size);
};

/**
 * Flag of `place`: the range is an inaccessible stand-in. Check that so much would fit and set the
 * range's NUMA policy, but take no page and keep no record.
 */
#define MPOOL_PLACE_POLICY_ONLY 0x1U

/** A component's part of <mpool/share.h>. */
typedef struct {
    size_t struct_size; /**< sizeof(mpool_sharing_t) */
    const char *tag;    /**< What its handles start with: up to 7 characters, and their zero. */
    /** This and `close` give MPOOL_ERR_NOT_SUPPORTED for a pointer that is not theirs. */
    mpool_status_t (*export_block)(const void *ptr, mpool_handle_t *handle);
    mpool_status_t (*withdraw)(const mpool_handle_t *handle);
    mpool_status_t (*open)(const mpool_handle_t *handle, int device, void **ptr, size_t *size);
    mpool_status_t (*close)(void *ptr);
} mpool_sharing_t;

/** Flag of a component: it can carve the caller's range in mpool_options_t. */
#define MPOOL_COMPONENT_TAKES_RANGE 0x1U

/** Flag of a component: it uses the options' `context`. */
#define MPOOL_COMPONENT_TAKES_CONTEXT 0x2U

/** Flag of a component: its `query` starts a driver, so it is not asked only to be listed. */
#define MPOOL_COMPONENT_STARTS_DRIVER 0x4U

/** Traits of the memory that a request asks for. */
#define MPOOL_TRAIT_HOST_MEMORY 0x1U   /**< It is the host's own, and no device's. */
#define MPOOL_TRAIT_MAY_FALL_BACK 0x2U /**< Other memory may stand in, if `fallback=` says so. */

/**
 * A kind of memory. It and all that it points to must last as long as the process. Its functions
 * run with no lock held, perhaps in several threads at once, and may call mpool.
 */
typedef struct {
    size_t struct_size;         /**< sizeof(mpool_component_t) */
    unsigned interface_version; /**< MPOOL_INTERFACE_VERSION */
    const char *name;           /**< Up to 31 of a-z, 0-9 and '_'. */
    const char *description;
    int priority; /**< The default of `mpool_NAME_priority`; the highest is asked first. */
    unsigned flags;
    const mpool_option_t *params; /**< May be NULL. */
    /** The hints that it can honour. mpool declines any other key or value on its behalf. */
    const mpool_option_t *hints;
    /**
     * Accepts with MPOOL_OK, or declines with a reason. MPOOL_ERR_BAD_HINT and MPOOL_ERR_NO_MEMORY
     * end the selection instead. It keeps nothing. NULL accepts.
     */
    mpool_status_t (*query)(const mpool_request_t *request);
    /**
     * Makes the module of a request that it accepted. A failure here ends the selection. NULL
     * makes a heap over `open_source`, or over the caller's range if there is one.
     */
    mpool_status_t (*create)(const mpool_request_t *request, mpool_module_t **module);
    /** Fills in the zeroed `source` for a request that it accepted. `struct_size` is set. */
    mpool_status_t (*open_source)(const mpool_request_t *request, mpool_source_t *source);
    /**
     * The request's MPOOL_TRAIT_* bits, from its hints alone: it is asked even where the memory is
     * absent. Host memory falls back to host memory, and other memory only to the same
     * component's. NULL means both bits, except for the hints that docs/writing-a-component.md
     * lists.
     */
    unsigned (*traits)(const mpool_request_t *request);
    const mpool_sharing_t *sharing; /**< May be NULL. */
} mpool_component_t;

/** Starts a component: `{MPOOL_COMPONENT("name", "Description", priority), .create = ...}`. */
#define MPOOL_COMPONENT(name_, description_, priority_)                                            \
    .struct_size = sizeof(mpool_component_t), .interface_version = MPOOL_INTERFACE_VERSION,        \
    .name = (name_), .description = (description_), .priority = (priority_)

/** A plugin is a `.so` file in `mpool_base_component_path` that defines this name. */
MPOOL_API extern const mpool_component_t mpool_plugin;

/** Adds a component for the life of the process, before or after mpool_init(). */
MPOOL_API mpool_status_t mpool_component_register(const mpool_component_t *component);

/** A hint's value, spelt as in the component's table, or NULL if it was not given. */
MPOOL_API const char *mpool_request_hint(const mpool_request_t *request, const char *key);

/** The value of a boolean, number or size hint, or `absent` if it was not given. */
MPOOL_API int64_t mpool_request_number(const mpool_request_t *request, const char *key,
                                       int64_t absent);

/** The caller's options; never NULL. */
MPOOL_API const mpool_options_t *mpool_request_options(const mpool_request_t *request);

/** In `create`, the pool that is being made; NULL in `query`. */
MPOOL_API mpool_t *mpool_request_pool(const mpool_request_t *request);

/**
 * The outermost module of a pool, for a component's own entry points. Every slot is there, if
 * only as NULL. Pass the `block` that the call is about, if any: a NULL pool is then its owner,
 * and a pool that only frees is no error.
 */
MPOOL_API mpool_status_t mpool_pool_module(mpool_t *pool, const void *block,
                                           mpool_module_t **module);

/**
 * Makes a module that allocates nothing; the pool's release callbacks hear what this monitor does:
 * "ompi", "ucm", "userfaultfd" or "manual". From `query`, pass a NULL `module` to ask whether it
 * could.
 */
MPOOL_API mpool_status_t mpool_monitor_create(const mpool_request_t *request, const char *monitor,
                                              mpool_module_t **module);

/**
 * Tells mpool that a range is this module's, so that mpool_find() and a NULL pool reach it. The
 * heap does this for its segments. MPOOL_ERR_INVALID if any of it belongs to a pool already.
 */
MPOOL_API mpool_status_t mpool_claim(mpool_t *pool, mpool_module_t *module, void *base,
                                     size_t size);

/** Runs the pool's release callbacks for the claim at `base`, then forgets it. */
MPOOL_API mpool_status_t mpool_unclaim(mpool_t *pool, void *base);

#ifdef __cplusplus
}
#endif
#endif
