#include "monitor/monitor.h"

#include "util/error.h"
#include "util/fork.h"
#include "util/os.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define POPULATE_READ 22 /* newer than some C libraries */

const uint64_t mpool_monitor_zero;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool watch_nothing(void *base, size_t size)
{
    (void)base, (void)size;
    return false;
}

/* The runtime calls mpool_release_memory(NULL, ...), which every user of a monitor hears too. */
static mpool_monitor_t manual = {
    .name = "manual", .watch = mpool_is_host_memory, .guard = &mpool_monitor_zero};

mpool_monitor_t mpool_no_monitor = {
    .name = "none", .watch = watch_nothing, .guard = &mpool_monitor_zero};

static mpool_monitor_t *const monitors[] = {&mpool_ucm_monitor, &mpool_userfaultfd_monitor,
                                            &manual};

mpool_monitor_t *mpool_monitor_named(const char *name)
{
    for (size_t i = 0; i < MPOOL_COUNT_OF(monitors); i++) {
        if (strcmp(monitors[i]->name, name) == 0)
            return monitors[i];
    }
    return NULL;
}

void mpool_monitors_lock(void)
{
    pthread_mutex_lock(&lock);
}

void mpool_monitors_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void unlock_after_fork(bool in_child)
{
    for (size_t i = 0; in_child && i < MPOOL_COUNT_OF(monitors); i++) {
        mpool_listeners_after_fork(&monitors[i]->listeners);
        if (monitors[i]->running && monitors[i]->forget && monitors[i]->forget())
            monitors[i]->running = false;
    }
    mpool_monitors_unlock();
}

static mpool_status_t start(mpool_monitor_t *monitor)
{
    mpool_status_t status = monitor->running || !monitor->start ? MPOOL_OK : monitor->start();
    monitor->running = status == MPOOL_OK;
    return status;
}

mpool_status_t mpool_monitor_join(mpool_monitor_t *monitor, mpool_release_fn fn, void *arg)
{
    static const mpool_fork_hooks_t fork_hooks = {mpool_monitors_lock, unlock_after_fork};
    mpool_status_t status = mpool_fork_watch(MPOOL_LAYER_MONITORS, &fork_hooks);
    if (status != MPOOL_OK)
        return status;
    mpool_monitors_lock();
    monitor->users++;
    status = start(monitor);
    mpool_monitors_unlock();
    if (status == MPOOL_OK && !mpool_monitor_settle(monitor))
        status = MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s", monitor->why_deaf);
    if (status == MPOOL_OK)
        status = mpool_listeners_add(&monitor->listeners, fn, arg);
    if (status != MPOOL_OK)
        mpool_monitor_leave(monitor, NULL, NULL);
    return status;
}

void mpool_monitor_leave(mpool_monitor_t *monitor, mpool_release_fn fn, void *arg)
{
    mpool_listeners_remove(&monitor->listeners, fn, arg);
    mpool_monitors_lock();
    if (--monitor->users == 0 && atomic_exchange(&monitor->running, false) && monitor->stop)
        monitor->stop();
    mpool_monitors_unlock();
}

bool mpool_monitor_watch(mpool_monitor_t *monitor, void *base, size_t size)
{
    if (!monitor->running) {
        mpool_monitors_lock();
        if (monitor->users)
            start(monitor);
        mpool_monitors_unlock();
    }
    return monitor->running && monitor->watch(base, size);
}

typedef struct {
    _Atomic uintptr_t page;
    atomic_bool heard;
} proof_t;

static void hear_proof(void *base, size_t size, void *arg)
{
    proof_t *proof = arg;
    if (proof->page - (uintptr_t)base < size)
        proof->heard = true;
}

static bool hears(mpool_monitor_t *monitor, proof_t *proof, char *page, bool unmap)
{
    size_t size = mpool_os_page_size();
    proof->page = (uintptr_t)page;
    proof->heard = false;
    if (unmap)
        munmap(page, size);
    else
        madvise(page, size, MADV_DONTNEED);
    /* A monitor with a thread of its own tells a moment later. */
    for (unsigned rounds = 0; monitor->forget && !proof->heard && rounds < 20000;)
        mpool_os_back_off(&rounds);
    return proof->heard;
}

mpool_status_t mpool_monitor_prove(mpool_monitor_t *monitor)
{
    proof_t proof = {0};
    size_t size = mpool_os_page_size();
    char *page = mpool_os_map(size, 0, 0);
    if (!page)
        return MPOOL_FAIL_METADATA();
    mpool_status_t status = mpool_listeners_add(&monitor->listeners, hear_proof, &proof);
    bool heard = monitor->watch(page, size) && hears(monitor, &proof, page, false);
    heard &= hears(monitor, &proof, page, true);
    mpool_listeners_remove(&monitor->listeners, hear_proof, &proof);
    if (status == MPOOL_OK && !heard)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "the %s monitor did not hear a trial unmap; " MPOOL_USE_MANUAL_TEXT,
                          monitor->name);
    return status;
}

static bool is_readable(char *byte)
{
    char copy = 0;
    if (process_vm_readv(getpid(), &(struct iovec){&copy, 1}, 1, &(struct iovec){byte, 1}, 1, 0) ==
        1)
        return true;
    size_t page = mpool_os_page_size();
    return errno != EFAULT &&
           madvise((void *)mpool_round_down((uintptr_t)byte, page), page, POPULATE_READ) == 0;
}

bool mpool_is_host_memory(void *base, size_t size)
{
    return is_readable(base) &&
           (size <= mpool_os_page_size() || is_readable((char *)base + size - 1));
}
