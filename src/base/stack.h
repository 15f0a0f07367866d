/* Builds a new pool's stack: a component's module, perhaps a second tier, perhaps an audit. */
#ifndef MPOOL_BASE_STACK_H
#define MPOOL_BASE_STACK_H

#include "base/selection.h"

/* Hold no lock. After a failure the pool may have modules, which closing it ends. */
mpool_status_t mpool_stack_build(mpool_t *pool, mpool_selection_t *first);

#endif
