/*
 * The kernel's own events, read by a thread. Ranges are registered in write-protect mode and never
 * protected, so there are no faults to serve.
 *
 * An address is free for reuse before its event is sent, and munmap returns before the event is
 * recorded. `drain_events` closes both races, at the price of a system call: the kernel answers
 * EAGAIN from the start of an unmap until its event is read, and `telling` covers the time from
 * there.
 */
#include "monitor/monitor.h"
#include "util/log.h"
#include "util/os.h"
#include "util/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define USER_MODE_ONLY 1 /* Linux 5.11; it lets any user open one */

/* On some kernels a failed mremap leaves the count of unmaps in flight raised for good. */
#define LONGEST_UNMAP_MS 5000
static atomic_bool stuck;

static atomic_int events = -1;
static atomic_int stop_signal = -1;
static pthread_t reader;
static atomic_ulong telling; /* odd while events are read but not yet told */

static void tell(const struct uffd_msg *message)
{
    mpool_observers_t *observers = &mpool_userfaultfd_monitor.observers;
    if (message->event == UFFD_EVENT_REMAP)
        mpool_observers_tell_range(observers, (void *)message->arg.remap.from,
                                   message->arg.remap.len);
    else if (message->event == UFFD_EVENT_UNMAP || message->event == UFFD_EVENT_REMOVE)
        mpool_observers_tell_range(observers, (void *)message->arg.remove.start,
                                   message->arg.remove.end - message->arg.remove.start);
}

/* It must never unmap, nor call malloc, which might: it would wait for itself. */
static void *read_events(void *unused)
{
    struct pollfd sources[] = {{events, POLLIN, 0}, {stop_signal, POLLIN, 0}};
    while (poll(sources, 2, -1) < 0 || !sources[1].revents) {
        struct uffd_msg messages[16];
        telling++;
        ssize_t bytes = read(sources[0].fd, messages, sizeof messages);
        for (ssize_t i = 0; i < bytes / (ssize_t)sizeof messages[0]; i++)
            tell(&messages[i]);
        telling++;
        mpool_signal();
    }
    /* Here, because the exit of this very thread releases memory that may be watched. */
    close(atomic_exchange(&events, -1));
    return unused;
}

static mpool_status_t open_events(int *file)
{
    int flags = O_CLOEXEC | O_NONBLOCK;
    int opened = (int)syscall(SYS_userfaultfd, flags | USER_MODE_ONLY);
    if (opened < 0 && errno == EINVAL)
        opened = (int)syscall(SYS_userfaultfd, flags);
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    if (opened >= 0 && ioctl(opened, UFFDIO_API, &api) == 0) {
        *file = opened;
        return MPOOL_OK;
    }
    int error = errno;
    if (opened >= 0)
        close(opened);
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "userfaultfd is not allowed here (%s); allow it in the container, "
                      "or " MPOOL_USE_MANUAL_TEXT,
                      strerror(error));
}

static mpool_status_t check(void)
{
    int file = -1;
    mpool_status_t status = open_events(&file);
    if (status == MPOOL_OK)
        close(file);
    return status;
}

static bool forget(void)
{
    if (events >= 0)
        close(atomic_exchange(&events, -1));
    if (stop_signal >= 0)
        close(stop_signal);
    stop_signal = -1;
    telling = 0;
    stuck = false;
    return true;
}

static void stop(void)
{
    eventfd_write(stop_signal, 1);
    pthread_join(reader, NULL);
    forget();
}

/* The host's signals are not for this thread. */
static int start_reader(void)
{
    sigset_t all;
    sigset_t old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(&reader, NULL, read_events, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return error;
}

static mpool_status_t start(void)
{
    int file = -1;
    mpool_status_t status = open_events(&file);
    if (status != MPOOL_OK)
        return status;
    events = file;
    stop_signal = eventfd(0, EFD_CLOEXEC);
    int error = stop_signal < 0 ? errno : start_reader();
    if (error) {
        forget();
        return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "can't start the userfaultfd monitor's thread: %s",
                          strerror(error));
    }
    status = mpool_monitor_prove(&mpool_userfaultfd_monitor);
    if (status != MPOOL_OK)
        stop();
    return status;
}

/* Whole mappings, since splitting one would use up the process's count and break its mremap. */
static bool watch(void *base, size_t size)
{
    mpool_mappings_t mappings;
    if (!mpool_is_host_memory(base, size) || !mpool_os_find_mappings(base, size, &mappings))
        return false;
    struct uffdio_register request = {.range = {mappings.start, mappings.end - mappings.start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(events, UFFDIO_REGISTER, &request) == 0;
}

static bool no_unmap_is_in_flight(const void *unused)
{
    (void)unused;
    struct uffdio_writeprotect nothing = {{0, 0}, 0};
    return stuck || ioctl(events, UFFDIO_WRITEPROTECT, &nothing) == 0 || errno != EAGAIN;
}

static bool has_told(const void *seen)
{
    return telling != *(const unsigned long *)seen;
}

static bool drain_events(void)
{
    /* The unmapping thread ends its flight in the kernel, just after the reader's signal. */
    for (uint64_t timeout = MPOOL_MILLISECOND / 200, waited = 0;
         !mpool_wait(no_unmap_is_in_flight, NULL, timeout);
         timeout = mpool_min(2 * timeout, MPOOL_MILLISECOND)) {
        if ((waited += timeout) > LONGEST_UNMAP_MS * MPOOL_MILLISECOND &&
            !atomic_exchange(&stuck, true))
            mpool_log(MPOOL_LOG_WARNING, "%s", mpool_userfaultfd_monitor.why_unreliable);
    }
    unsigned long seen = telling;
    if (seen % 2)
        mpool_wait(has_told, &seen, MPOOL_FOREVER);
    return !stuck;
}

bool mpool_userfaultfd_is_exact(void)
{
    struct utsname system;
    char *rest = NULL;
    long major = uname(&system) == 0 ? strtol(system.release, &rest, 10) : 0;
    return major > 5 || (major == 5 && strtol(rest + 1, NULL, 10) >= 15);
}

mpool_monitor_t mpool_userfaultfd_monitor = {.name = "userfaultfd",
                                             .check = check,
                                             .start = start,
                                             .stop = stop,
                                             .forget = forget,
                                             .watch = watch,
                                             .drain_events = drain_events,
                                             .why_unreliable =
                                                 "userfaultfd reports an unmap that never ends; "
                                                 "update the kernel, or " MPOOL_USE_MANUAL_TEXT,
                                             .guard = &mpool_monitor_zero,
                                             .guard_value = 1};
