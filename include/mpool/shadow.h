/*
 * The shadow allocator: hands out runs of indices from [0, count), and knows nothing of memory.
 *
 * It needs no mpool_init(), and the caller locks. The same calls always give the same indices.
 * A call that fails changes nothing. Metadata grows with the blocks, not with the range.
 */
#ifndef MPOOL_SHADOW_H
#define MPOOL_SHADOW_H

#include <mpool/status.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mpool_shadow mpool_shadow_t;

/** Sees one run, and returns false to end the walk. It must not change the allocator. */
typedef bool (*mpool_shadow_visit_fn)(uint64_t index, uint64_t count, bool allocated, void *arg);

/** Makes an allocator of `count` units, at least 1. */
MPOOL_API mpool_status_t mpool_shadow_create(uint64_t count, mpool_shadow_t **shadow);

/** Destroys it, and returns how many blocks leaked. NULL does nothing. */
MPOOL_API uint64_t mpool_shadow_destroy(mpool_shadow_t *shadow);

/**
 * Allocates `count` units at a multiple of `align`, a power of two (0 means 1).
 * MPOOL_ERR_NO_MEMORY means that no free run can hold the block.
 */
MPOOL_API mpool_status_t mpool_shadow_alloc(mpool_shadow_t *shadow, uint64_t count, uint64_t align,
                                            uint64_t *index);

/**
 * Resizes the block at `old_index`. It shrinks in place, and grows in place into a free run after
 * it. Otherwise `*in_place` is false and both blocks, equally aligned, stay allocated: the caller
 * copies, then frees the old one.
 */
MPOOL_API mpool_status_t mpool_shadow_realloc(mpool_shadow_t *shadow, uint64_t count,
                                              uint64_t old_index, uint64_t *index, bool *in_place);

/** Frees a block. MPOOL_ERR_BAD_POINTER if none starts at `index`. */
MPOOL_API mpool_status_t mpool_shadow_free(mpool_shadow_t *shadow, uint64_t index);

/** The size of the block at `index`, or 0 if none starts there. */
MPOOL_API uint64_t mpool_shadow_size(const mpool_shadow_t *shadow, uint64_t index);

/** Adds `extra` units, at least 1, to the end of the range. */
MPOOL_API mpool_status_t mpool_shadow_grow(mpool_shadow_t *shadow, uint64_t extra);

/** Visits every block and every free run, in the order of their indices. */
MPOOL_API mpool_status_t mpool_shadow_walk(const mpool_shadow_t *shadow,
                                           mpool_shadow_visit_fn visit, void *arg);

#ifdef __cplusplus
}
#endif
#endif
