#include "rcache/unpinner.h"

#include "util/error.h"
#include "util/text.h"

#include <stdlib.h>
#include <string.h>

mpool_status_t mpool_unpinner_set_delay(mpool_unpinner_t *unpinner, const char *text)
{
    static const struct {
        const char *name;
        uint64_t nanoseconds;
    } units[] = {{"us", 1000}, {"ms", MPOOL_MILLISECOND}, {"s", 1000 * MPOOL_MILLISECOND}};
    size_t digits = strspn(text, "0123456789");
    uint64_t count = strtoull(text, NULL, 10);
    const char *unit = text + digits + strspn(text + digits, " ");
    for (size_t i = 0; digits && count <= UINT32_MAX && i < MPOOL_COUNT_OF(units); i++) {
        if (mpool_text_equal_nocase(unit, units[i].name) || (!count && !*unit)) {
            unpinner->delay = mpool_max(count * units[i].nanoseconds, 1);
            return MPOOL_OK;
        }
    }
    return MPOOL_FAIL(
        MPOOL_ERR_BAD_HINT,
        "unpin_after=%s is not a time; give a whole number of us, ms or s, as in 100ms", text);
}

static bool is_stopped(const void *unpinner)
{
    return !((const mpool_unpinner_t *)unpinner)->running;
}

static void *run(void *arg)
{
    mpool_unpinner_t *unpinner = arg;
    while (unpinner->running) {
        if (sem_wait(&unpinner->wakeup) == 0 &&
            !mpool_wait(is_stopped, unpinner, unpinner->delay)) {
            unpinner->woken = false;
            unpinner->work(unpinner->arg);
        }
    }
    return NULL;
}

mpool_status_t mpool_unpinner_start(mpool_unpinner_t *unpinner, void (*work)(void *), void *arg)
{
    unpinner->work = work;
    unpinner->arg = arg;
    sem_init(&unpinner->wakeup, 0, 0);
    unpinner->running = true;
    int error = mpool_start_thread(&unpinner->thread, run, unpinner);
    if (!error)
        return MPOOL_OK;
    unpinner->running = false;
    return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "can't start the thread for unpin_after: %s; drop the hint",
                      mpool_errno_text(error));
}

void mpool_unpinner_stop(mpool_unpinner_t *unpinner)
{
    if (!atomic_exchange(&unpinner->running, false))
        return;
    MPOOL_DEFER_CANCELLATION;
    sem_post(&unpinner->wakeup);
    mpool_signal();
    pthread_join(unpinner->thread, NULL);
}

void mpool_unpinner_wake(mpool_unpinner_t *unpinner)
{
    if (unpinner->running && !atomic_exchange(&unpinner->woken, true))
        sem_post(&unpinner->wakeup);
}
