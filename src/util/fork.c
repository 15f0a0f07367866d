#include "util/fork.h"

#include "util/error.h"

#include <pthread.h>
#include <stdatomic.h>

static const mpool_fork_hooks_t *layers[MPOOL_LAYER_COUNT];
/* The last lock of all. A fork holds it, or a layer added meanwhile could be locked unseen. */
static pthread_mutex_t adding_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint added; /* a bit for each layer */

static pthread_once_t install_once = PTHREAD_ONCE_INIT;
static atomic_bool installed;

static void unlock_layers(unsigned locked, bool in_child)
{
    pthread_mutex_unlock(&adding_lock);
    for (unsigned layer = MPOOL_LAYER_COUNT; layer-- > 0;) {
        if (locked >> layer & 1)
            layers[layer]->unlock(in_child);
    }
}

static void lock_all(void)
{
    for (;;) {
        unsigned locked = added;
        for (unsigned layer = 0; layer < MPOOL_LAYER_COUNT; layer++) {
            if (locked >> layer & 1)
                layers[layer]->lock();
        }
        pthread_mutex_lock(&adding_lock);
        if (added == locked)
            return;
        unlock_layers(locked, false);
    }
}

static void unlock_in_parent(void)
{
    unlock_layers(added, false);
}

static void unlock_in_child(void)
{
    unlock_layers(added, true);
}

static void install(void)
{
    installed = pthread_atfork(lock_all, unlock_in_parent, unlock_in_child) == 0;
}

mpool_status_t mpool_fork_watch(mpool_layer_t layer, const mpool_fork_hooks_t *hooks)
{
    if (added >> layer & 1)
        return MPOOL_OK;
    pthread_once(&install_once, install);
    if (!installed) {
        static pthread_mutex_t retry_lock = PTHREAD_MUTEX_INITIALIZER;
        pthread_mutex_lock(&retry_lock);
        if (!installed)
            install();
        pthread_mutex_unlock(&retry_lock);
    }
    if (!installed)
        return MPOOL_FAIL_METADATA();
    pthread_mutex_lock(&adding_lock);
    if (!layers[layer])
        layers[layer] = hooks;
    added |= 1U << layer;
    pthread_mutex_unlock(&adding_lock);
    return MPOOL_OK;
}
