/* The kernel's side of the userfaultfd monitor. */
#ifndef MPOOL_MONITOR_USERFAULTFD_H
#define MPOOL_MONITOR_USERFAULTFD_H

#include "monitor/monitor.h"

/* A forked child that has the file finds its number in `*file`. */
mpool_status_t mpool_userfaultfd_open(atomic_int *file);
bool mpool_userfaultfd_register(int file, uintptr_t start, uintptr_t end);
void mpool_userfaultfd_unregister_all(int file);

/* True from the start of a watched range's release until its event has been read. */
bool mpool_userfaultfd_is_in_flight(int file);

/* Tries whether the kernel counts releases in flight. Old ones keep a flag, which clears early. */
bool mpool_userfaultfd_is_exact(void);

#endif
