/* Registered pools: a registrar pins each segment once, and a tree finds a block's key. */
#include "base/pool.h"
#include "rcache/registrar.h"
#include "util/error.h"
#include "util/fork.h"
#include "util/radix.h"

#include <pthread.h>
#include <stdlib.h>

/* Recycled, and freed only at the end, so that a lookup can always read one. */
typedef struct pinned {
    _Atomic(char *) base;
    atomic_size_t size;
    _Atomic(void *) key;
    struct pinned *next_spare, *next_made;
} pinned_t;

struct mpool_attachment {
    mpool_attachment_t *next; /* of the same pool */
    mpool_t *pool;            /* NULL once it has ended */
    mpool_registrar_t registrar;
    unsigned access;
    pinned_t *spare, *made;
    mpool_radix_t tree;
    mpool_radix_entry_t root[MPOOL_RADIX_PAGE_ROOTS];
};

/* Held around `pin` and `unpin`, which may allocate from another pool and so come back here. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static MPOOL_THREAD_LOCAL unsigned lock_depth;

static void lock(void)
{
    if (lock_depth++ == 0)
        pthread_mutex_lock(&mutex);
}

static void unlock(bool in_child)
{
    (void)in_child;
    if (--lock_depth == 0)
        pthread_mutex_unlock(&mutex);
}

MPOOL_INLINE pinned_t *pinned_at(mpool_attachment_t *attachment, const void *address)
{
    pinned_t *pinned = mpool_radix_get_page(attachment->root, (uintptr_t)address);
    return pinned && (uintptr_t)address - (uintptr_t)MPOOL_ACQUIRE(pinned->base) <
                         MPOOL_ACQUIRE(pinned->size)
               ? pinned
               : NULL;
}

static void paint(mpool_attachment_t *attachment, const pinned_t *pinned, pinned_t *value)
{
    uintptr_t base = (uintptr_t)pinned->base;
    mpool_radix_paint(&attachment->tree, base >> MPOOL_RADIX_PAGE_BITS,
                      (base + pinned->size - 1) >> MPOOL_RADIX_PAGE_BITS, value);
}

static bool stock_up(mpool_attachment_t *attachment)
{
    if (!attachment->spare && (attachment->spare = calloc(1, sizeof(pinned_t)))) {
        attachment->spare->next_made = attachment->made;
        attachment->made = attachment->spare;
    }
    return attachment->spare && mpool_radix_prepare(&attachment->tree);
}

static mpool_status_t pin(mpool_attachment_t *attachment, const mpool_owner_t *owner)
{
    if (pinned_at(attachment, owner->base))
        return MPOOL_OK;
    void *other = NULL;
    if (mpool_radix_find_other(&attachment->tree, (uintptr_t)owner->base >> MPOOL_RADIX_PAGE_BITS,
                               ((uintptr_t)owner->base + owner->size - 1) >> MPOOL_RADIX_PAGE_BITS,
                               NULL, &other))
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "can't register a pool whose ranges share a page");
    if (!stock_up(attachment))
        return MPOOL_FAIL_METADATA();
    void *key = NULL;
    mpool_status_t status = mpool_registrar_pin(&attachment->registrar, owner->base, owner->size,
                                                attachment->access, &key);
    if (status != MPOOL_OK)
        return status;
    pinned_t *pinned = attachment->spare;
    attachment->spare = pinned->next_spare;
    pinned->key = key;
    pinned->base = owner->base;
    pinned->size = owner->size;
    paint(attachment, pinned, pinned);
    return MPOOL_OK;
}

static void unpin(mpool_attachment_t *attachment, pinned_t *pinned)
{
    paint(attachment, pinned, NULL);
    size_t size = atomic_exchange(&pinned->size, 0);
    mpool_registrar_unpin(&attachment->registrar, pinned->base, size, pinned->key);
    pinned->next_spare = attachment->spare;
    attachment->spare = pinned;
}

static mpool_status_t on_claimed(const mpool_owner_t *owner)
{
    mpool_status_t status = MPOOL_OK;
    lock();
    for (mpool_attachment_t *at = owner->pool->attachments; at && status == MPOOL_OK; at = at->next)
        status = pin(at, owner);
    unlock(false);
    return status;
}

static void on_unclaimed(const mpool_owner_t *owner)
{
    lock();
    for (mpool_attachment_t *at = owner->pool->attachments; at; at = at->next) {
        pinned_t *pinned = pinned_at(at, owner->base);
        if (pinned)
            unpin(at, pinned);
    }
    unlock(false);
}

static void on_closed(mpool_t *pool)
{
    lock();
    for (; pool->attachments; pool->attachments = pool->attachments->next)
        pool->attachments->pool = NULL;
    pool->observer = NULL;
    unlock(false);
}

/* The registrations are the parent's, so no key is found and nothing is unpinned. */
static void on_disowned(mpool_t *pool)
{
    for (mpool_attachment_t *at = pool->attachments; at; at = at->next) {
        for (pinned_t *pinned = at->made; pinned; pinned = pinned->next_made)
            pinned->size = 0;
    }
}

static mpool_status_t pin_existing(mpool_attachment_t *attachment)
{
    /* This takes the heap's lock, so a trim that began to discard pages has finished. */
    mpool_pool_stats(attachment->pool);
    if (attachment->pool->punched)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the pool has unmapped parts of its segments, which can't be pinned; "
                          "attach before it is trimmed or full");
    mpool_owner_t *owners = NULL;
    size_t count = 0;
    mpool_status_t status = mpool_address_map_list(attachment->pool, &owners, &count);
    for (size_t i = 0; i < count && status == MPOOL_OK; i++)
        status = pin(attachment, &owners[i]);
    free(owners);
    return status;
}

mpool_status_t mpool_attach(mpool_t *pool, const mpool_registrar_t *registrar, unsigned access,
                            mpool_attachment_t **attachment)
{
    static const mpool_fork_hooks_t fork_hooks = {lock, unlock};
    static const mpool_observer_t observer = {on_claimed, on_unclaimed, on_closed, on_disowned};
    mpool_registrar_t ours;
    mpool_status_t status =
        attachment ? mpool_registrar_read(&ours, registrar)
                   : MPOOL_FAIL(MPOOL_ERR_INVALID, "the place for the attachment is NULL");
    if (status == MPOOL_OK)
        status = mpool_pool_resolve(&pool, false);
    if (status == MPOOL_OK)
        status = mpool_fork_watch(MPOOL_LAYER_ATTACHMENTS, &fork_hooks);
    if (status != MPOOL_OK)
        return status;
    if (!pool->primary.ops.alloc)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "a %s pool has no memory to register; use a registration cache",
                          pool->component);
    mpool_attachment_t *made = calloc(1, sizeof *made);
    if (!made)
        return MPOOL_FAIL_METADATA();
    made->pool = pool;
    made->registrar = ours;
    made->access = access;
    made->tree.root = made->root;
    made->tree.root_shift = MPOOL_RADIX_PAGE_SHIFT;

    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    lock();
    made->next = pool->attachments;
    pool->attachments = made;
    pool->observer = &observer;
    status = pin_existing(made);
    if (status == MPOOL_OK) {
        mpool_error_restore(&saved);
        *attachment = made;
    } else {
        mpool_detach(made);
    }
    unlock(false);
    return status;
}

static void unlink_from_pool(mpool_attachment_t *attachment)
{
    mpool_t *pool = attachment->pool;
    mpool_attachment_t **link = &pool->attachments;
    while (*link != attachment)
        link = &(*link)->next;
    *link = attachment->next;
    if (!pool->attachments)
        pool->observer = NULL;
}

mpool_status_t mpool_detach(mpool_attachment_t *attachment)
{
    if (!attachment)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the attachment is NULL");
    lock();
    if (attachment->pool)
        unlink_from_pool(attachment);
    for (pinned_t *pinned = attachment->made; pinned; pinned = pinned->next_made) {
        if (pinned->size)
            unpin(attachment, pinned);
    }
    unlock(false);
    for (pinned_t *pinned = attachment->made, *next = NULL; pinned; pinned = next) {
        next = pinned->next_made;
        free(pinned);
    }
    mpool_radix_destroy(&attachment->tree);
    free(attachment);
    return MPOOL_OK;
}

/* A lookup can go astray while another segment is painted, so a miss is checked under the lock. */
static MPOOL_NOINLINE mpool_status_t find_key_locked(mpool_attachment_t *attachment,
                                                     const void *ptr, void **key)
{
    if (!attachment || !key)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the attachment, or the place for the key, is NULL");
    lock();
    const pinned_t *pinned = pinned_at(attachment, ptr);
    if (pinned)
        *key = pinned->key;
    mpool_t *pool = attachment->pool;
    unlock(false);
    if (pool && pool->state == MPOOL_POOL_FORKED)
        return mpool_pool_resolve(&pool, true);
    return pinned
               ? MPOOL_OK
               : MPOOL_FAIL(MPOOL_ERR_BAD_POINTER,
                            "%p is not in this attachment's pool; use a registration cache", ptr);
}

mpool_status_t mpool_attachment_key(mpool_attachment_t *attachment, const void *ptr, void **key)
{
    pinned_t *pinned = MPOOL_LIKELY(attachment && key) ? pinned_at(attachment, ptr) : NULL;
    if (MPOOL_UNLIKELY(!pinned))
        return find_key_locked(attachment, ptr, key);
    *key = MPOOL_LOAD(pinned->key);
    return MPOOL_OK;
}
