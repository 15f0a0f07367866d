#include "pages/machine.h"

#include "pages/pages.h"
#include "util/os.h"
#include "util/wait.h"

#include <dirent.h>
#include <mpool/placement.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HBW_BANDWIDTH (200 * MPOOL_GIB)
#define KMEM_FOLDER "/sys/bus/dax/drivers/kmem"

/* Class 1 counts only CPUs as initiators; older kernels have only class 0. */
static uint64_t access_figure(unsigned node, const char *name)
{
    uint64_t figure = 0;
    for (int access = 1; access >= 0 && !figure; access--)
        figure = mpool_os_read_number("", MPOOL_NODE_FOLDER "/node%u/access%d/initiators/%s", node,
                                      access, name);
    return figure;
}

static uint64_t bandwidth_of(unsigned node)
{
    return access_figure(node, "read_bandwidth") * MPOOL_MIB;
}

mpool_set_t mpool_machine_hbw_nodes(void)
{
    mpool_set_t nodes = mpool_numa_memory_nodes();
    mpool_set_t with_cpus = mpool_numa_cpu_nodes();
    mpool_set_t hbw = {{0}};
    MPOOL_SET_EACH (node, &nodes) {
        if (!mpool_set_has(&with_cpus, node) && bandwidth_of(node) >= HBW_BANDWIDTH)
            mpool_set_add(&hbw, node);
    }
    return hbw;
}

/* A device that joined a node with CPUs can't be told from that node's DRAM. */
mpool_set_t mpool_machine_kmem_nodes(void)
{
    mpool_set_t nodes = {{0}};
    mpool_set_t with_cpus = mpool_numa_cpu_nodes();
    DIR *folder = opendir(KMEM_FOLDER);
    for (const struct dirent *device; folder && (device = readdir(folder));) {
        if (strncmp(device->d_name, "dax", 3) != 0)
            continue;
        unsigned node =
            (unsigned)mpool_os_read_number("", KMEM_FOLDER "/%s/target_node", device->d_name);
        if (!mpool_set_has(&with_cpus, node))
            mpool_set_add(&nodes, node);
    }
    if (folder)
        closedir(folder);
    return nodes;
}

unsigned mpool_machine_distance(unsigned from, unsigned to)
{
    char path[64];
    char distances[4096] = "";
    snprintf(path, sizeof path, MPOOL_NODE_FOLDER "/node%u/distance", from);
    mpool_os_read_text(path, distances, sizeof distances);
    mpool_set_t online = mpool_numa_online_nodes();
    char *at = distances;
    MPOOL_SET_EACH (node, &online) {
        unsigned distance = (unsigned)strtoul(at, &at, 10);
        if (node == to)
            return distance;
    }
    return UINT8_MAX;
}

static const char *type_of(unsigned node)
{
    mpool_set_t with_cpus = mpool_numa_cpu_nodes();
    mpool_set_t hbw = mpool_machine_hbw_nodes();
    mpool_set_t kmem = mpool_machine_kmem_nodes();
    if (mpool_set_has(&with_cpus, node))
        return "dram";
    if (mpool_set_has(&hbw, node))
        return "hbw";
    return mpool_set_has(&kmem, node) ? "dax_kmem" : "other";
}

mpool_status_t mpool_list_nodes(mpool_node_fn report, void *arg)
{
    if (!report)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_list_nodes needs a callback");
    MPOOL_DEFER_CANCELLATION;
    mpool_set_t nodes = mpool_numa_memory_nodes();
    mpool_set_t allowed = mpool_numa_allowed_nodes();
    MPOOL_SET_EACH (node, &nodes) {
        mpool_set_t only = {{0}};
        mpool_set_add(&only, node);
        const char *type = type_of(node);
        char hints[48] = "";
        if (mpool_set_has(&allowed, node) && strcmp(type, "other") == 0)
            snprintf(hints, sizeof hints, "node=%u", node);
        else if (mpool_set_has(&allowed, node))
            snprintf(hints, sizeof hints, "type=%s,node=%u", type, node);
        report(&(mpool_node_t){sizeof(mpool_node_t), (int)node, type, hints,
                               mpool_numa_node_bytes(node, "MemTotal:"),
                               mpool_numa_node_bytes(node, "MemFree:"), bandwidth_of(node),
                               access_figure(node, "read_latency"),
                               mpool_pages_count(MPOOL_PAGES_2M, &only, "nr_hugepages"),
                               mpool_pages_count(MPOOL_PAGES_2M, &only, "free_hugepages"),
                               mpool_pages_count(MPOOL_PAGES_1G, &only, "nr_hugepages"),
                               mpool_pages_count(MPOOL_PAGES_1G, &only, "free_hugepages")},
               arg);
    }
    return MPOOL_OK;
}
