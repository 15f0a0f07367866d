/* Pools whose range lies in another pool's block. Under the runtime lock. */
#ifndef MPOOL_BASE_NESTING_H
#define MPOOL_BASE_NESTING_H

#include "base/pool.h"

/* If the options' range is another pool's, borrows its block and inherits its copy and zero. */
mpool_status_t mpool_nesting_attach(mpool_t *pool, mpool_options_t *options);

/* Lets the block be freed again, unless one of `pools` lies in it too. */
void mpool_nesting_detach(mpool_t *pool, const mpool_list_t *pools);

#endif
