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
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A component built for another version is refused. Structs grow by `struct_size` instead. */
#define MPOOL_INTERFACE_VERSION 1U

/** What a pool is asked to be. It lasts for one call of `query` or `create`. */
typedef struct mpool_request mpool_request_t;

typedef struct mpool_module mpool_module_t;

/**
 * An allocator, usually the first member of the component's own struct. Any thread may call any
 * slot at any time. A NULL slot is "not supported". mpool has dealt with NULL pointers and size 0
 * already, and `align` is a power of two.
 */
struct mpool_module {
    size_t struct_size;    /**< sizeof(mpool_module_t) */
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
};

/** Flag of a component: it can carve the caller's range in mpool_options_t. */
#define MPOOL_COMPONENT_TAKES_RANGE 0x1U

/** Flag of a component: it uses the options' `context`. */
#define MPOOL_COMPONENT_TAKES_CONTEXT 0x2U

/** A kind of memory. It and all that it points to must last as long as the process. */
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
    /** Makes the module of a request that it accepted. A failure here ends the selection. */
    mpool_status_t (*create)(const mpool_request_t *request, mpool_module_t **module);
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
