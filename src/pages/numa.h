/* NUMA nodes, as the kernel tells of them. A kernel without NUMA has the one node 0. */
#ifndef MPOOL_PAGES_NUMA_H
#define MPOOL_PAGES_NUMA_H

#include "util/number.h"

#include <linux/mempolicy.h>
#include <mpool/status.h>

#define MPOOL_NODE_FOLDER "/sys/devices/system/node"

/* All zeros is the process's own policy. */
typedef struct {
    int mode; /* MPOL_* */
    mpool_set_t nodes;
} mpool_policy_t;

mpool_set_t mpool_numa_online_nodes(void);
mpool_set_t mpool_numa_cpu_nodes(void);
mpool_set_t mpool_numa_memory_nodes(void);

/* Those that the job's cpuset allows, and of these, the ones with CPUs: plain DRAM. */
mpool_set_t mpool_numa_allowed_nodes(void);
mpool_set_t mpool_numa_dram_nodes(void);

/* A line of the node's meminfo, such as "MemFree:". */
uint64_t mpool_numa_node_bytes(unsigned node, const char *label);

/* All the memory of these nodes. */
uint64_t mpool_numa_capacity(const mpool_set_t *nodes);

/* What could be had on these nodes without swapping, less a margin for the kernel. */
uint64_t mpool_numa_available(const mpool_set_t *nodes);

/* These return 0 or an errno value. */
int mpool_numa_bind(void *base, size_t size, const mpool_policy_t *policy, unsigned flags);
int mpool_numa_policy_at(void *address, mpool_policy_t *policy); /* NULL: the thread's */
int mpool_numa_set_thread_policy(const mpool_policy_t *policy);

/* Calls `visit` for every `step` bytes with the node of that page, or -1 if it has none yet. */
int mpool_numa_each_page(const void *base, size_t size, size_t step,
                         void (*visit)(int node, void *arg), void *arg);

/* Each CPU's node, as its position in mpool_numa_cpu_nodes(). The table is metadata. */
mpool_status_t mpool_numa_cpu_domains(uint16_t **domains, size_t *cpu_count);

typedef struct {
    char text[96];
} mpool_nodes_text_t;

/* "node 2" or "nodes 2-3". */
mpool_nodes_text_t mpool_format_nodes(const mpool_set_t *nodes);

#endif
