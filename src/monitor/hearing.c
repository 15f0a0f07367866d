/* What every monitor does: tell of a release, prove that it hears one, and know host memory. */
#include "monitor/monitor.h"
#include "util/error.h"
#include "util/metadata.h"
#include "util/wait.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define POPULATE_READ 22 /* newer than some C libraries */

const uint64_t mpool_monitor_zero[MPOOL_GUARD_WORDS];

void mpool_monitor_tell(mpool_monitor_t *monitor, void *base, size_t size)
{
    mpool_known_forget(&monitor->known, base, size);
    mpool_observers_tell_range(&monitor->observers, base, size);
}

typedef struct {
    _Atomic uintptr_t page;
    atomic_bool heard;
} proof_t;

static mpool_status_t hear_proof(const mpool_event_t *event, void *arg)
{
    proof_t *proof = arg;
    if (proof->page - (uintptr_t)event->base < event->size) {
        proof->heard = true;
        mpool_signal();
    }
    return MPOOL_OK;
}

static bool was_heard(const void *proof)
{
    return ((const proof_t *)proof)->heard;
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
    return mpool_wait(was_heard, proof, monitor->forget ? 2 * MPOOL_PATIENCE : 0);
}

static mpool_status_t prove(mpool_monitor_t *monitor, proof_t *proof)
{
    size_t size = mpool_os_page_size();
    char *page = mpool_os_map(size, 0, 0);
    if (!page)
        return MPOOL_FAIL_METADATA();
    mpool_status_t status =
        mpool_observers_add(&monitor->observers, (mpool_observer_t){hear_proof, .arg = proof});
    bool heard = status == MPOOL_OK && (!monitor->forget || monitor->watch(page, size)) &&
                 hears(monitor, proof, page, false);
    if (heard)
        heard = hears(monitor, proof, page, true);
    else
        munmap(page, size);
    mpool_observers_remove(&monitor->observers, (mpool_observer_t){hear_proof, .arg = proof});
    if (status == MPOOL_OK && !heard)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "the %s monitor did not hear a trial unmap; " MPOOL_USE_MANUAL_TEXT,
                          monitor->name);
    return status;
}

/* Not on the stack: a child that is forked meanwhile keeps the observer, and loses this thread. */
mpool_status_t mpool_monitor_prove(mpool_monitor_t *monitor)
{
    proof_t *proof = mpool_metadata_alloc(sizeof *proof);
    mpool_status_t status = proof ? prove(monitor, proof) : MPOOL_FAIL_METADATA();
    mpool_metadata_free(proof);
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
