/* What kind of memory a NUMA node has, from sysfs. */
#ifndef MPOOL_PAGES_MACHINE_H
#define MPOOL_PAGES_MACHINE_H

#include "pages/numa.h"

/* Nodes without CPUs that read at 200 GiB/s or more; a socket's DRAM can be that fast too. */
mpool_set_t mpool_machine_hbw_nodes(void);

/* DAX devices used as RAM: persistent memory and CXL. */
mpool_set_t mpool_machine_kmem_nodes(void);

/* The kernel's relative distance; 10 is local. */
unsigned mpool_machine_distance(unsigned from, unsigned to);

#endif
