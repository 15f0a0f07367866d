#include "mpool_hwloc/topology.h"

#include "pages/machine.h"
#include "util/error.h"
#include "util/fork_gate.h"
#include "util/text.h"

#include <errno.h>
#include <hwloc.h>
#include <mpool/placement.h>
#include <string.h>

#define HWLOC_HAS(major, minor) (HWLOC_API_VERSION >= ((major) << 16 | (minor) << 8))

static _Atomic(hwloc_topology_t) machine;

static void skip_backend(hwloc_topology_t topology, const char *name)
{
#if HWLOC_HAS(2, 1)
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, name);
#else
    (void)topology, (void)name;
#endif
}

/* The x86 back end would move the calling thread from CPU to CPU. */
static void set_flags(hwloc_topology_t topology)
{
#if HWLOC_HAS(2, 5)
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                           HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
#else
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
    skip_backend(topology, "x86");
#endif
}

/* hwloc's GPU back ends start their vendor's driver, so one runs only for a name of its own. */
static void skip_backends(hwloc_topology_t topology, const char *device)
{
    static const char *const backends[][2] = {{"cuda", "cuda"},     {"nvml", "nvml"},
                                              {"rsmi", "rsmi"},     {"levelzero", "ze"},
                                              {"opencl", "opencl"}, {"gl", ":"}};
    for (size_t i = 0; i < MPOOL_COUNT_OF(backends); i++) {
        if (strncmp(device, backends[i][1], strlen(backends[i][1])) != 0)
            skip_backend(topology, backends[i][0]);
    }
}

/* With every node, because the job's cpuset can change and is read for each request. */
static mpool_status_t load(const char *device, hwloc_topology_t *topology)
{
    hwloc_topology_t made = NULL;
    if (hwloc_topology_init(&made) != 0)
        return MPOOL_FAIL_METADATA();
    set_flags(made);
    hwloc_topology_set_cache_types_filter(made, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (device) {
        hwloc_topology_set_io_types_filter(made, HWLOC_TYPE_FILTER_KEEP_ALL);
        skip_backends(made, device);
    }
    mpool_status_t status = MPOOL_OK;
    if (hwloc_topology_load(made) != 0)
        status = MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "hwloc can't read the machine: %s; try lstopo",
                            mpool_errno_text(errno));
    else if (!hwloc_topology_is_thissystem(made))
        status = MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                            "hwloc describes another machine; unset HWLOC_XMLFILE and "
                            "HWLOC_SYNTHETIC, or set HWLOC_THISSYSTEM=1");
    if (status == MPOOL_OK)
        *topology = made;
    else
        hwloc_topology_destroy(made);
    return status;
}

mpool_status_t mpool_topology_load(void)
{
    if (machine)
        return MPOOL_OK;
    mpool_status_t status = mpool_fork_gate_enter();
    if (status != MPOOL_OK)
        return status;
    hwloc_topology_t made = NULL;
    status = load(NULL, &made);
    if (made) {
#if HWLOC_HAS(2, 3)
        hwloc_topology_refresh(made); /* or its first reader would write to it */
#endif
        if (!atomic_compare_exchange_strong(&machine, &(hwloc_topology_t){NULL}, made))
            hwloc_topology_destroy(made);
    }
    mpool_fork_gate_leave();
    return status;
}

static hwloc_obj_t next_node(hwloc_obj_t node)
{
    return hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, node);
}

mpool_set_t mpool_topology_hbm_nodes(void)
{
    mpool_set_t nodes = {{0}};
    for (hwloc_obj_t node = NULL; (node = next_node(node));) {
        if (node->subtype &&
            (strcmp(node->subtype, "HBM") == 0 || strcmp(node->subtype, "MCDRAM") == 0))
            mpool_set_add(&nodes, node->os_index);
    }
    return nodes;
}

/* An old hwloc puts a node without CPUs beside none, and then the kernel's distances decide. */
static bool is_beside(hwloc_obj_t node, hwloc_obj_t home)
{
    if (!hwloc_bitmap_iszero(node->cpuset))
        return hwloc_bitmap_intersects(node->cpuset, home->cpuset);
    unsigned distance = mpool_machine_distance(home->os_index, node->os_index);
    mpool_set_t cpu_nodes = mpool_numa_cpu_nodes();
    MPOOL_SET_EACH (other, &cpu_nodes) {
        if (mpool_machine_distance(other, node->os_index) < distance)
            return false;
    }
    return true;
}

mpool_set_t mpool_topology_local_nodes(const mpool_set_t *cpu_nodes)
{
    mpool_set_t nodes = {{0}};
    MPOOL_SET_EACH (cpu_node, cpu_nodes) {
        hwloc_obj_t home = hwloc_get_numanode_obj_by_os_index(machine, cpu_node);
        for (hwloc_obj_t node = NULL; home && (node = next_node(node));) {
            if (is_beside(node, home))
                mpool_set_add(&nodes, node->os_index);
        }
    }
    return nodes;
}

#if HWLOC_HAS(2, 3)
static uint64_t speed_of(hwloc_obj_t target, mpool_attribute_t attribute)
{
    struct hwloc_location initiator;
    hwloc_uint64_t figure = 0;
    hwloc_memattr_id_t id =
        attribute == MPOOL_BY_LATENCY ? HWLOC_MEMATTR_ID_LATENCY : HWLOC_MEMATTR_ID_BANDWIDTH;
    return hwloc_memattr_get_best_initiator(machine, id, target, 0, &initiator, &figure) == 0
               ? figure
               : 0;
}
#else
static void copy_if_wanted(const mpool_node_t *node, void *arg)
{
    mpool_node_t *wanted = arg;
    if (node->node == wanted->node)
        *wanted = *node;
}

/* This hwloc knows no speeds, so they come from the sysfs files that a newer one reads. */
static uint64_t speed_of(hwloc_obj_t target, mpool_attribute_t attribute)
{
    mpool_node_t wanted = {.node = (int)target->os_index};
    mpool_list_nodes(copy_if_wanted, &wanted);
    return attribute == MPOOL_BY_LATENCY ? wanted.latency_ns : wanted.bandwidth;
}
#endif

uint64_t mpool_topology_figure(unsigned node, mpool_attribute_t attribute)
{
    hwloc_obj_t target = hwloc_get_numanode_obj_by_os_index(machine, node);
    if (!target)
        return 0;
    return attribute == MPOOL_BY_CAPACITY ? target->attr->numanode.local_memory
                                          : speed_of(target, attribute);
}

static hwloc_obj_t find_device(hwloc_topology_t topology, mpool_nearest_t *nearest)
{
    const char *name = nearest->typed;
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device));) {
        if (device->name && mpool_text_equal_nocase(device->name, name))
            return device;
        if (device->name)
            mpool_nearest_offer(nearest, device->name, strlen(device->name));
    }
    return name[strspn(name, "0123456789abcdefABCDEF:.")]
               ? NULL
               : hwloc_get_pcidev_by_busidstring(topology, name);
}

static mpool_status_t find_device_nodes(const char *name, mpool_set_t *nodes)
{
    hwloc_topology_t topology = NULL;
    mpool_status_t status = load(name, &topology);
    if (status != MPOOL_OK)
        return status;
    mpool_nearest_t nearest = {.typed = name};
    hwloc_obj_t device = find_device(topology, &nearest);
    if (device) {
        hwloc_const_nodeset_t beside = hwloc_get_non_io_ancestor_obj(topology, device)->nodeset;
        *nodes = (mpool_set_t){{0}};
        for (unsigned node = 0; node < MPOOL_SET_BITS; node++) {
            if (hwloc_bitmap_isset(beside, node))
                mpool_set_add(nodes, node);
        }
    } else {
        status = MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                            "there is no device '%.80s'; give a name that lstopo shows%s%s, or a "
                            "PCI address such as 0000:3b:00.0",
                            name, nearest.best[0] ? ", such as " : "", nearest.best);
    }
    hwloc_topology_destroy(topology);
    return status;
}

mpool_status_t mpool_topology_device_nodes(const char *name, mpool_set_t *nodes)
{
    mpool_status_t status = mpool_fork_gate_enter();
    if (status != MPOOL_OK)
        return status;
    status = find_device_nodes(name, nodes);
    mpool_fork_gate_leave();
    return status;
}
