#include "util/fork.h"

#include "util/compiler.h"
#include "util/error.h"

#include <pthread.h>

static _Atomic(const mpool_fork_hooks_t *) layers[MPOOL_LAYER_COUNT];
/* The layers that the forking thread locked; one may be added while it does. */
static MPOOL_THREAD_LOCAL unsigned locked_layers;

static pthread_once_t install_once = PTHREAD_ONCE_INIT;
static atomic_bool installed;

static void lock_all(void)
{
    locked_layers = 0;
    for (unsigned layer = 0; layer < MPOOL_LAYER_COUNT; layer++) {
        const mpool_fork_hooks_t *hooks = MPOOL_ACQUIRE(layers[layer]);
        if (hooks) {
            hooks->lock();
            locked_layers |= 1U << layer;
        }
    }
}

static void unlock_all(bool in_child)
{
    for (unsigned layer = MPOOL_LAYER_COUNT; layer-- > 0;) {
        const mpool_fork_hooks_t *hooks = MPOOL_ACQUIRE(layers[layer]);
        if (locked_layers >> layer & 1)
            hooks->unlock(in_child);
    }
}

static void unlock_in_parent(void)
{
    unlock_all(false);
}

static void unlock_in_child(void)
{
    unlock_all(true);
}

static void install(void)
{
    installed = pthread_atfork(lock_all, unlock_in_parent, unlock_in_child) == 0;
}

mpool_status_t mpool_fork_watch(mpool_layer_t layer, const mpool_fork_hooks_t *hooks)
{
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
    MPOOL_RELEASE(layers[layer], hooks);
    return MPOOL_OK;
}
