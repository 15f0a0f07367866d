#include "util/fork_gate.h"

#include "util/error.h"
#include "util/wait.h"

#include <dlfcn.h>

static atomic_uint threads_inside, forks;

static bool is_zero(const void *counter)
{
    return *(const atomic_uint *)counter == 0;
}

static void before_fork(void)
{
    forks++;
    mpool_wait(is_zero, &threads_inside, MPOOL_PATIENCE);
}

static void resume_parent(void)
{
    mpool_count_down(&forks);
}

static atomic_bool may_be_locked; /* in a child whose parent gave up waiting */

static void resume_child(void)
{
    forks = 0;
    if (atomic_exchange(&threads_inside, 0))
        may_be_locked = true;
}

/* After mpool's own handlers, so that the wait is outside its locks. */
__attribute__((constructor)) static void guard_forks(void)
{
    mpool_locks_install();
    pthread_atfork(before_fork, resume_parent, resume_child);
}

/* Either this sees the fork, or the fork sees this thread. */
mpool_status_t mpool_fork_gate_enter(void)
{
    if (may_be_locked)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "this process was forked while another thread was inside hwloc or "
                          "libmemkind; make the pool before the fork");
    /* hwloc loads its plugins under a lock of its own, so first let a running constructor end. */
    void *program = dlopen(NULL, RTLD_LAZY);
    if (program)
        dlclose(program);
    threads_inside++;
    for (bool is_patient = true; is_patient && forks; threads_inside++) {
        mpool_count_down(&threads_inside);
        is_patient = mpool_wait(is_zero, &forks, MPOOL_PATIENCE);
    }
    return MPOOL_OK;
}

void mpool_fork_gate_leave(void)
{
    mpool_count_down(&threads_inside);
}
