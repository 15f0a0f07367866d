#include "base/listeners.h"

#include "util/callout.h"
#include "util/error.h"
#include "util/os.h"

#include <stdlib.h>

typedef enum {
    VACANT,
    CHANGING,
    ACTIVE
} listener_state_t;

typedef struct mpool_listener {
    _Atomic(struct mpool_listener *) next;
    atomic_int state;
    atomic_uint running;
    /* Written only while CHANGING. */
    _Atomic(mpool_release_fn) fn;
    _Atomic(void *) arg;
} listener_t;

mpool_listeners_t mpool_process_listeners;

static bool seize(listener_t *listener, int from)
{
    return atomic_compare_exchange_strong(&listener->state, &from, CHANGING);
}

mpool_status_t mpool_listeners_add(mpool_listeners_t *set, mpool_release_fn fn, void *arg)
{
    listener_t *listener = set->first;
    while (listener && !seize(listener, VACANT))
        listener = listener->next;
    if (!listener) {
        listener = calloc(1, sizeof *listener);
        if (!listener)
            return MPOOL_FAIL_METADATA();
        listener->state = CHANGING;
        _Atomic(listener_t *) *link = &set->first;
        for (listener_t *found = NULL; !atomic_compare_exchange_strong(link, &found, listener);
             found = NULL)
            link = &found->next;
    }
    listener->fn = fn;
    listener->arg = arg;
    listener->state = ACTIVE;
    return MPOOL_OK;
}

/* The calls that this thread is inside, so that a callback can remove itself. */
static unsigned own_calls(const listener_t *listener)
{
    return mpool_callout_share(&listener->running);
}

static bool retire(listener_t *listener)
{
    if (!seize(listener, ACTIVE))
        return false;
    for (unsigned rounds = 0; listener->running > own_calls(listener);)
        mpool_os_back_off(&rounds);
    listener->state = VACANT;
    return true;
}

static bool calls(const listener_t *listener, mpool_release_fn fn, const void *arg)
{
    return listener->fn == fn && listener->arg == arg;
}

bool mpool_listeners_remove(mpool_listeners_t *set, mpool_release_fn fn, void *arg)
{
    for (listener_t *listener = set->first; listener; listener = listener->next) {
        if (listener->state == ACTIVE && calls(listener, fn, arg) && retire(listener))
            return true;
    }
    /* Another thread may be removing it. That one waits for our own calls, so they can't wait. */
    for (listener_t *listener = set->first; listener; listener = listener->next) {
        for (unsigned rounds = 0; listener->state == CHANGING && calls(listener, fn, arg) &&
                                  listener->running && !own_calls(listener);)
            mpool_os_back_off(&rounds);
    }
    return false;
}

void mpool_listeners_clear(mpool_listeners_t *set)
{
    for (listener_t *listener = set->first; listener; listener = listener->next)
        retire(listener);
}

bool mpool_listeners_any(mpool_listeners_t *set)
{
    listener_t *listener = set->first;
    while (listener && listener->state == VACANT)
        listener = listener->next;
    return listener != NULL;
}

/* Either the remover sees `running`, or this sees that the listener is no longer active. */
void mpool_listeners_notify(mpool_listeners_t *set, void *base, size_t size)
{
    for (listener_t *listener = set->first; listener; listener = listener->next) {
        if (listener->state != ACTIVE)
            continue;
        listener->running++;
        if (listener->state == ACTIVE) {
            mpool_release_fn fn = listener->fn;
            mpool_callout_t callout;
            mpool_callout_begin(&callout, &listener->running, 1);
            fn(base, size, listener->arg);
            mpool_callout_end(&callout);
        }
        listener->running--;
    }
}

void mpool_listeners_after_fork(mpool_listeners_t *set)
{
    for (listener_t *listener = set->first; listener; listener = listener->next)
        listener->running = own_calls(listener);
}
