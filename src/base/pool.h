/* The user's handle on a module. */
#ifndef MPOOL_BASE_POOL_H
#define MPOOL_BASE_POOL_H

#include "audit/trace.h"
#include "base/address_map.h"
#include "base/listeners.h"
#include "util/list.h"

#include <mpool/component.h>

#define MPOOL_NO_SLOT UINT32_MAX
#define MPOOL_SLOT_BY_CPU (UINT32_MAX - 1)
#define MPOOL_DEFAULT_ALIGN 16U

typedef enum {
    MPOOL_POOL_OPEN,
    MPOOL_POOL_RETIRED,  /* outlived mpool_finalize() with live blocks: it only frees */
    MPOOL_POOL_FORKED,   /* its memory is the parent's */
    MPOOL_POOL_CLOSED,   /* by mpool_finalize() */
    MPOOL_POOL_DESTROYED /* by mpool_destroy() */
} mpool_pool_state_t;

typedef struct {
    mpool_module_t *module;
    mpool_module_t ops; /* a copy, with the slots that an older module lacks set to NULL */
} mpool_backend_t;

/* Sees a pool's memory come and go; registered pools are built on it. */
typedef struct {
    mpool_status_t (*claimed)(const mpool_owner_t *owner); /* a failure undoes the claim */
    void (*unclaimed)(const mpool_owner_t *owner);
    void (*closed)(mpool_t *pool);
    void (*disowned)(mpool_t *pool); /* in a forked child */
} mpool_observer_t;

/* Handles are recycled, oldest first, and never freed, so a stale one gets an error. */
struct mpool {
    /* For the heap's fast path: which of a thread's caches serves this pool, if any may. */
    _Atomic uint32_t cache_slot;
    size_t default_align;
    const uint32_t *cpu_slots; /* for MPOOL_SLOT_BY_CPU */
    size_t cpu_count;

    atomic_int state;
    mpool_backend_t primary;
    mpool_backend_t fallback;    /* serves when `primary` is full; may be absent */
    const mpool_module_t *inner; /* a heap that `primary` wraps, whose cache hits may skip it */
    bool is_fallback;            /* every component declined, and `primary` is plain DRAM */
    atomic_bool warned_full;
    bool shared;
    bool on_device;      /* even if the CPU may touch it */
    mpool_shape_t shape; /* of the first module */
    struct mpool_audit *audit;
    const char *component;
    char *hints;
    mpool_listeners_t listeners;
    _Atomic(const mpool_observer_t *) observer; /* only while a registrar is attached */
    struct mpool_attachment *attachments;       /* the observer's own */
    atomic_size_t punched;                      /* bytes of its claims that are not mapped */

    /* Counted here for a module without `stats`. */
    _Atomic uint64_t allocations, frees;

    /* Under the runtime lock. */
    mpool_list_t link;
    bool being_finalized; /* outside the lock; meanwhile it stays listed */
    struct {
        mpool_t *pool;
        mpool_backend_t *backend;
        void *block;
    } host;             /* where this pool's range lies in another's block */
    atomic_uint guests; /* pools that lie in this one's blocks */
};

/* NULL until it is first needed. */
extern MPOOL_HIDDEN _Atomic(mpool_t *) mpool_default_pool;

/* Turns NULL into the default pool, and fails unless the pool is open (or retired, if allowed). */
mpool_status_t mpool_pool_resolve(mpool_t **pool, bool retired_too);

static inline mpool_backend_t *mpool_pool_backend(mpool_t *pool, const mpool_module_t *module)
{
    return module == pool->fallback.module ? &pool->fallback : &pool->primary;
}

/* Registered pages are not ordinary ones, for the pools that lie in them either. */
static inline unsigned mpool_pool_capabilities(const mpool_t *pool)
{
    unsigned capabilities = pool->primary.ops.capabilities;
    while (!pool->observer && pool->host.pool)
        pool = pool->host.pool;
    return capabilities & ~(pool->observer ? MPOOL_CAN_FORK : 0);
}

mpool_status_t mpool_pool_claim(const mpool_owner_t *owner);

/* For a pool that is open or retired. */
mpool_stats_t mpool_pool_stats(mpool_t *pool);
mpool_status_t mpool_pool_trim(mpool_t *pool);

/* Under the runtime lock, which the first gives up while each pool's callbacks run. */
void mpool_pools_close(void);
void mpool_pools_after_fork(void);
void mpool_pools_each(void (*visit)(mpool_t *pool));

#endif
