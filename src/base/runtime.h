/* The library's life between mpool_init() and the last mpool_finalize(). */
#ifndef MPOOL_BASE_RUNTIME_H
#define MPOOL_BASE_RUNTIME_H

#include "base/registry.h"
#include "util/hash.h"
#include "util/wait.h"

typedef struct mpool_runtime {
    mpool_registry_t registry;
    mpool_hash_t aliases; /* of the shared pools; under MPOOL_LOCK_RUNTIME */
    struct mpool_runtime *closed_before;
} mpool_runtime_t;

/* NULL until it is first needed. */
extern MPOOL_HIDDEN _Atomic(mpool_t *) mpool_default_pool;

/* mpool_init() and mpool_component_register(). */
mpool_status_t mpool_runtime_open(const mpool_builtins_t *builtins);
mpool_status_t mpool_runtime_register(const mpool_component_t *component);

/*
 * Fails unless mpool is initialised. Until every thread has left, no runtime is freed, so this one
 * can be used without a lock, even if another thread finalizes it.
 */
mpool_status_t mpool_runtime_enter(mpool_runtime_t **runtime);
void mpool_runtime_leave(void);

/* Enters and undoes one mpool_init(). `*closed` is the runtime if that was the last, or NULL. */
mpool_status_t mpool_runtime_enter_to_close(mpool_runtime_t **closed);

/* Under MPOOL_LOCK_RUNTIME. */
mpool_runtime_t *mpool_runtime_current(void);

#endif
