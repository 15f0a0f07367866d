#include "base/runtime.h"

#include "audit/trace.h"
#include "base/params.h"
#include "base/pool.h"
#include "base/registry.h"
#include "base/report.h"
#include "config.h"
#include "util/fork.h"
#include "util/log.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Counted here, since a recursive mutex can't be unlocked in a forked child. */
static MPOOL_THREAD_LOCAL unsigned lock_depth;
static unsigned long init_count;

void mpool_runtime_lock(void)
{
    if (lock_depth++ == 0)
        pthread_mutex_lock(&lock);
}

void mpool_runtime_unlock(void)
{
    if (--lock_depth == 0)
        pthread_mutex_unlock(&lock);
}

bool mpool_runtime_is_open(void)
{
    return init_count > 0;
}

mpool_status_t mpool_runtime_enter(void)
{
    mpool_runtime_lock();
    if (mpool_runtime_is_open())
        return MPOOL_OK;
    mpool_runtime_unlock();
    return MPOOL_FAIL(MPOOL_ERR_STATE, "mpool is not initialised; call mpool_init first");
}

static void unlock_after_fork(bool in_child)
{
    if (in_child) {
        mpool_report_enable(false, false);
        mpool_pools_after_fork();
    }
    mpool_runtime_unlock();
}

static mpool_closed_params_t close_runtime(void)
{
    mpool_registry_close();
    return mpool_params_close();
}

static mpool_status_t open_runtime(void)
{
    mpool_status_t status = mpool_params_open();
    if (status != MPOOL_OK)
        return status;
    mpool_log_set_verbosity((int)mpool_param("mpool_base_verbose").number);
    status = mpool_registry_open();
    if (status == MPOOL_OK && *mpool_param("mpool_base_trace").value)
        status = mpool_trace_prepare();
    if (status != MPOOL_OK)
        return status;
    mpool_params_warn_of_unknown();
    mpool_report_enable(mpool_param("mpool_base_report").number,
                        mpool_param("mpool_base_leak_report").number ||
                            mpool_param("mpool_base_leak_frames").number);
    return MPOOL_OK;
}

mpool_status_t mpool_init(void)
{
    static const mpool_fork_hooks_t fork_hooks = {mpool_runtime_lock, unlock_after_fork};
    mpool_status_t status = mpool_fork_watch(MPOOL_LAYER_RUNTIME, &fork_hooks);
    if (status != MPOOL_OK)
        return status;
    mpool_runtime_lock();
    if (init_count == 0 && (status = open_runtime()) != MPOOL_OK)
        mpool_params_free(close_runtime());
    else
        init_count++;
    mpool_runtime_unlock();
    return status;
}

mpool_status_t mpool_finalize(void)
{
    mpool_status_t status = mpool_runtime_enter();
    if (status != MPOOL_OK)
        return status;
    if (--init_count == 0) {
        mpool_closed_params_t params = close_runtime();
        mpool_pools_close();
        mpool_params_free(params);
    }
    /* Another runtime may have started while the pools closed. */
    if (init_count == 0)
        mpool_trace_close();
    mpool_runtime_unlock();
    return MPOOL_OK;
}

const char *mpool_version(void)
{
    return PACKAGE_VERSION;
}
