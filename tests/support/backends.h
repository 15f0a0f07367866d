/* Every kind of allocating pool, for the conformance suite. A new component adds rows here. */
#ifndef MPOOL_TESTS_BACKENDS_H
#define MPOOL_TESTS_BACKENDS_H

#include "harness.h"

int backend_count(void);
const char *backend_label(int index);
bool backend_has_red_zones(int index);

/* Selects it through MPOOL_MCA_*, with this size=, and makes a pool; skips where it is absent. */
mpool_t *open_backend(int index, size_t limit);

/* Another pool of the same backend. */
mpool_t *another_pool(void);

/* Of the backend that is open. */
size_t backend_default_align(void);
bool backend_is_fixed(void); /* it takes all its memory at once */

/* Where the CPU can reach a block's contents. */
unsigned char *contents(const void *block);

#endif
