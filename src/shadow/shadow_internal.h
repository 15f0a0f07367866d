/* What the range heap needs of the shadow allocator beyond <mpool/shadow.h>. */
#ifndef MPOOL_SHADOW_SHADOW_INTERNAL_H
#define MPOOL_SHADOW_SHADOW_INTERNAL_H

#include <mpool/shadow.h>

typedef struct {
    uint64_t count, align;
    bool marked;
} mpool_shadow_block_t;

/* Over [first, first + count), so that an index can be an address in units. */
mpool_status_t mpool_shadow_create_at(uint64_t first, uint64_t count, mpool_shadow_t **shadow);

/* False, with no error, if no block starts at `index`. */
bool mpool_shadow_inspect(const mpool_shadow_t *shadow, uint64_t index,
                          mpool_shadow_block_t *block);

/* Resizes a live block in place, if it can. */
bool mpool_shadow_resize(mpool_shadow_t *shadow, uint64_t index, uint64_t count);

/* One bit that a live block keeps for its owner. */
void mpool_shadow_mark(mpool_shadow_t *shadow, uint64_t index, bool marked);

/* Finds the live block that holds `index`; linear unless the block starts there. */
bool mpool_shadow_find_holder(const mpool_shadow_t *shadow, uint64_t index, uint64_t *start);

uint64_t mpool_shadow_largest_free(const mpool_shadow_t *shadow);

#endif
