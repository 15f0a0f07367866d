/* What the monitors that rest on a patch of the C library have in common. */
#ifndef MPOOL_MONITOR_HOOKS_H
#define MPOOL_MONITOR_HOOKS_H

#include "monitor/monitor.h"

/* Finds the C library's munmap. It calls the loader, so it belongs in a monitor's `load`. */
mpool_status_t mpool_hooks_load(void);

/* Proves that the monitor hears, and from then on guards the patch that is on munmap now. */
mpool_status_t mpool_hooks_start(mpool_monitor_t *monitor);

mpool_drain_t mpool_hooks_drain(mpool_monitor_t *monitor);
bool mpool_hooks_watch(mpool_monitor_t *monitor, void *base, size_t size);

#endif
