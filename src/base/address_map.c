/* Claims are recycled but never freed; a reader starts again if anything was recycled meanwhile. */
#include "base/address_map.h"

#include "util/error.h"
#include "util/fork.h"
#include "util/list.h"
#include "util/radix.h"

#include <pthread.h>
#include <stdlib.h>

#define ROOT_SHIFT 40U

typedef struct claim {
    _Atomic(mpool_t *) pool;
    _Atomic(mpool_module_t *) module;
    _Atomic(char *) base;
    atomic_size_t size;
    _Atomic(void *) record;
    _Atomic(struct claim *) outer; /* or the next spare */
    mpool_list_t link;
} claim_t;

static mpool_radix_entry_t root[(size_t)1 << (MPOOL_ADDRESS_BITS - ROOT_SHIFT)];
static mpool_radix_t tree = {.root = root, .root_shift = ROOT_SHIFT};

/* Writers only. Nothing else is locked while this is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mpool_list_t claims = MPOOL_LIST_INIT(claims);
static claim_t *spare_claims;

MPOOL_INLINE claim_t *innermost(uintptr_t address)
{
    return address >> MPOOL_ADDRESS_BITS ? NULL : mpool_radix_get(root, ROOT_SHIFT, address);
}

MPOOL_INLINE claim_t *claim_of(uintptr_t address, const mpool_t *pool, unsigned long seen)
{
    claim_t *claim = innermost(address);
    while (claim && pool && MPOOL_ACQUIRE(claim->pool) != pool &&
           MPOOL_ACQUIRE(tree.recycled) == seen)
        claim = MPOOL_ACQUIRE(claim->outer);
    return claim;
}

MPOOL_INLINE mpool_owner_t owner_of(claim_t *claim)
{
    return (mpool_owner_t){MPOOL_ACQUIRE(claim->pool), MPOOL_ACQUIRE(claim->module),
                           MPOOL_ACQUIRE(claim->base), MPOOL_ACQUIRE(claim->size),
                           MPOOL_ACQUIRE(claim->record)};
}

bool mpool_address_map_find(const void *address, const mpool_t *pool, mpool_owner_t *owner)
{
    for (;;) {
        unsigned long seen = MPOOL_ACQUIRE(tree.recycled);
        claim_t *claim = claim_of((uintptr_t)address, pool, seen);
        if (claim)
            *owner = owner_of(claim);
        if (MPOOL_ACQUIRE(tree.recycled) == seen)
            return claim != NULL;
    }
}

mpool_t *mpool_find(const void *ptr)
{
    mpool_owner_t owner;
    return mpool_address_map_find(ptr, NULL, &owner) ? owner.pool : NULL;
}

static void lock_map(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_map(bool in_child)
{
    (void)in_child;
    pthread_mutex_unlock(&lock);
}

static mpool_status_t insert_locked(const mpool_owner_t *owner, const mpool_t *host)
{
    uintptr_t first = (uintptr_t)owner->base;
    uintptr_t last = first + owner->size - 1;
    claim_t *outer = innermost(first);
    void *other = NULL;
    if ((outer && MPOOL_LOAD(outer->pool) != host) ||
        mpool_radix_find_other(&tree, first, last, outer, &other))
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "the %zu bytes at %p overlap another pool's memory; use a range of its "
                          "own, or one within a single block",
                          owner->size, (void *)owner->base);
    if (!spare_claims)
        spare_claims = calloc(1, sizeof *spare_claims);
    if (!spare_claims || !mpool_radix_prepare(&tree))
        return MPOOL_FAIL_METADATA();
    claim_t *claim = spare_claims;
    spare_claims = MPOOL_LOAD(claim->outer);
    MPOOL_RELEASE(claim->pool, owner->pool);
    MPOOL_RELEASE(claim->module, owner->module);
    MPOOL_RELEASE(claim->base, owner->base);
    MPOOL_RELEASE(claim->size, owner->size);
    MPOOL_RELEASE(claim->record, owner->record);
    MPOOL_RELEASE(claim->outer, outer);
    mpool_list_append(&claims, &claim->link);
    mpool_radix_paint(&tree, first, last, claim);
    return MPOOL_OK;
}

mpool_status_t mpool_address_map_insert(const mpool_owner_t *owner, const mpool_t *host)
{
    static const mpool_fork_hooks_t fork_hooks = {lock_map, unlock_map};
    uintptr_t limit = (uintptr_t)1 << MPOOL_ADDRESS_BITS;
    uintptr_t base = (uintptr_t)owner->base;
    if (!base || owner->size == 0 || base >= limit || owner->size > limit - base)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the %zu bytes at %p are no range of user addresses",
                          owner->size, (void *)owner->base);
    mpool_status_t status = mpool_fork_watch(MPOOL_LAYER_ADDRESS_MAP, &fork_hooks);
    if (status != MPOOL_OK)
        return status;
    lock_map();
    status = insert_locked(owner, host);
    unlock_map(false);
    return status;
}

void mpool_address_map_remove(const mpool_t *pool, const void *base)
{
    lock_map();
    uintptr_t first = (uintptr_t)base;
    claim_t *claim = claim_of(first, pool, tree.recycled);
    if (claim) {
        mpool_radix_paint(&tree, first, first + MPOOL_LOAD(claim->size) - 1,
                          MPOOL_LOAD(claim->outer));
        tree.recycled++;
        mpool_list_remove(&claim->link);
        MPOOL_RELEASE(claim->outer, spare_claims);
        spare_claims = claim;
    }
    unlock_map(false);
}

void mpool_address_map_each(void (*visit)(const mpool_owner_t *owner))
{
    lock_map();
    MPOOL_LIST_EACH (at, &claims) {
        mpool_owner_t owner = owner_of(MPOOL_CONTAINER_OF(at, claim_t, link));
        visit(&owner);
    }
    unlock_map(false);
}

mpool_status_t mpool_address_map_list(const mpool_t *pool, mpool_owner_t **owners, size_t *count)
{
    size_t found = 0;
    lock_map();
    MPOOL_LIST_EACH (at, &claims)
        found += MPOOL_CONTAINER_OF(at, claim_t, link)->pool == pool;
    mpool_owner_t *list = calloc(found + 1, sizeof *list);
    mpool_owner_t *next = list;
    MPOOL_LIST_EACH (at, &claims) {
        claim_t *claim = MPOOL_CONTAINER_OF(at, claim_t, link);
        if (list && claim->pool == pool)
            *next++ = owner_of(claim);
    }
    unlock_map(false);
    if (!list)
        return MPOOL_FAIL_METADATA();
    *owners = list;
    *count = found;
    return MPOOL_OK;
}
