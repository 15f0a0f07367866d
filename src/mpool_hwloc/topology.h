/* What hwloc knows of the machine, in plain numbers. */
#ifndef MPOOL_HWLOC_TOPOLOGY_H
#define MPOOL_HWLOC_TOPOLOGY_H

#include "pages/numa.h"

typedef enum {
    MPOOL_BY_BANDWIDTH,
    MPOOL_BY_LATENCY,
    MPOOL_BY_CAPACITY
} mpool_attribute_t;

/* Loads the topology at the first call, and keeps it. The others need it loaded. */
mpool_status_t mpool_topology_load(void);

/* The nodes that hwloc itself knows to be HBM, from the CPU model or the firmware. */
mpool_set_t mpool_topology_hbm_nodes(void);

/* The nodes that are local to any of these nodes' CPUs. */
mpool_set_t mpool_topology_local_nodes(const mpool_set_t *cpu_nodes);

/* The figure from the node's best initiator, or 0 if it is unknown. */
uint64_t mpool_topology_figure(unsigned node, mpool_attribute_t attribute);

/* The nodes beside a device: an OS name such as mlx5_0, or a PCI address. */
mpool_status_t mpool_topology_device_nodes(const char *name, mpool_set_t *nodes);

#endif
