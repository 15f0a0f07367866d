#include "pages/numa.h"

#include "util/error.h"
#include "util/os.h"
#include "util/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's mask calls take one more than the bits that they read. */
#define MAX_NODE (MPOOL_SET_BITS + 1UL)
#define PAGES_PER_CALL 128
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)

static mpool_set_t read_nodes(const char *path)
{
    char text[1024];
    mpool_set_t nodes = {{1}};
    if (mpool_os_read_text(path, text, sizeof text))
        mpool_parse_set(text, &nodes);
    return nodes;
}

mpool_set_t mpool_numa_online_nodes(void)
{
    return read_nodes(MPOOL_NODE_FOLDER "/online");
}

mpool_set_t mpool_numa_cpu_nodes(void)
{
    return read_nodes(MPOOL_NODE_FOLDER "/has_cpu");
}

mpool_set_t mpool_numa_memory_nodes(void)
{
    return read_nodes(MPOOL_NODE_FOLDER "/has_memory");
}

mpool_set_t mpool_numa_allowed_nodes(void)
{
    mpool_set_t nodes = mpool_numa_memory_nodes();
    mpool_set_t allowed = {{0}};
    return syscall(SYS_get_mempolicy, NULL, allowed.words, MAX_NODE, NULL, MPOL_F_MEMS_ALLOWED) == 0
               ? mpool_set_and(nodes, &allowed)
               : nodes;
}

mpool_set_t mpool_numa_dram_nodes(void)
{
    mpool_set_t with_cpus = mpool_numa_cpu_nodes();
    return mpool_set_and(mpool_numa_allowed_nodes(), &with_cpus);
}

uint64_t mpool_numa_node_bytes(unsigned node, const char *label)
{
    return MPOOL_KIB * mpool_os_read_number(label, MPOOL_NODE_FOLDER "/node%u/meminfo", node);
}

uint64_t mpool_numa_capacity(const mpool_set_t *nodes)
{
    uint64_t capacity = 0;
    MPOOL_SET_EACH (node, nodes)
        capacity += mpool_numa_node_bytes(node, "MemTotal:");
    return capacity ? capacity : (uint64_t)sysconf(_SC_PHYS_PAGES) * mpool_os_page_size();
}

uint64_t mpool_numa_available(const mpool_set_t *nodes)
{
    uint64_t available = 0;
    MPOOL_SET_EACH (node, nodes) {
        uint64_t bytes = mpool_numa_node_bytes(node, "MemFree:") +
                         mpool_numa_node_bytes(node, "Inactive(file):") +
                         mpool_numa_node_bytes(node, "Active(file):");
        uint64_t margin = mpool_min(mpool_numa_node_bytes(node, "MemTotal:") / 64, 256 * MPOOL_MIB);
        available += bytes - mpool_min(bytes, margin);
    }
    return available;
}

int mpool_numa_bind(void *base, size_t size, const mpool_policy_t *policy, unsigned flags)
{
    return syscall(SYS_mbind, base, size, policy->mode, policy->nodes.words, MAX_NODE, flags) == 0
               ? 0
               : errno;
}

int mpool_numa_policy_at(void *address, mpool_policy_t *policy)
{
    *policy = (mpool_policy_t){0};
    return syscall(SYS_get_mempolicy, &policy->mode, policy->nodes.words, MAX_NODE, address,
                   address ? MPOL_F_ADDR : 0) == 0
               ? 0
               : errno;
}

int mpool_numa_set_thread_policy(const mpool_policy_t *policy)
{
    return syscall(SYS_set_mempolicy, policy->mode, policy->nodes.words, MAX_NODE) == 0 ? 0 : errno;
}

/*
 * NUMA balancing hides a page until its next use, and some kernels' move_pages then finds none. The
 * page map still shows it, and asking for its node counts as a use. The zero page stays nodeless.
 */
static void reveal_if_hidden(int page_map, const void *page, int *node)
{
    uint64_t entry = 0;
    off_t at = (off_t)((uintptr_t)page / mpool_os_page_size() * sizeof entry);
    if (pread(page_map, &entry, sizeof entry, at) == sizeof entry && (entry & PAGE_IS_PRESENT) &&
        syscall(SYS_get_mempolicy, &(int){0}, NULL, 0, page, MPOL_F_NODE | MPOL_F_ADDR) == 0)
        syscall(SYS_move_pages, 0, 1, &page, NULL, node, 0);
}

int mpool_numa_each_page(const void *base, size_t size, size_t step,
                         void (*visit)(int node, void *arg), void *arg)
{
    MPOOL_DEFER_CANCELLATION;
    int page_map = mpool_os_read_number("", "/proc/sys/kernel/numa_balancing")
                       ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)
                       : -1;
    int error = 0;
    for (size_t offset = 0; offset < size && !error;) {
        const void *pages[PAGES_PER_CALL];
        int nodes[PAGES_PER_CALL];
        size_t count = 0;
        for (; count < PAGES_PER_CALL && offset < size; offset += step)
            pages[count++] = (const char *)base + offset;
        error = syscall(SYS_move_pages, 0, count, pages, NULL, nodes, 0) == 0 ? 0 : errno;
        for (size_t i = 0; i < count && !error; i++) {
            if (nodes[i] < 0 && page_map >= 0)
                reveal_if_hidden(page_map, pages[i], &nodes[i]);
            visit(nodes[i] < 0 ? -1 : nodes[i], arg);
        }
    }
    if (page_map >= 0)
        close(page_map);
    return error;
}

/* Not a mpool_set_t, since a machine may have more than 1024 CPUs. */
static void assign_cpus(const char *list, uint16_t domain, uint16_t *domains, size_t cpu_count)
{
    for (char *end = NULL; *list; list = end + (*end != '\0')) {
        size_t first = strtoul(list, &end, 10);
        size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (size_t cpu = first; cpu <= last && cpu < cpu_count; cpu++)
            domains[cpu] = domain;
    }
}

mpool_status_t mpool_numa_cpu_domains(uint16_t **domains, size_t *cpu_count)
{
    size_t count = (size_t)sysconf(_SC_NPROCESSORS_CONF);
    uint16_t *table = mpool_metadata_alloc(count * sizeof *table);
    if (!table)
        return MPOOL_FAIL_METADATA();
    mpool_set_t with_cpus = mpool_numa_cpu_nodes();
    uint16_t domain = 0;
    MPOOL_SET_EACH (node, &with_cpus) {
        char path[64];
        char list[4096];
        snprintf(path, sizeof path, MPOOL_NODE_FOLDER "/node%u/cpulist", node);
        if (mpool_os_read_text(path, list, sizeof list))
            assign_cpus(list, domain, table, count);
        domain++;
    }
    *domains = table;
    *cpu_count = count;
    return MPOOL_OK;
}

mpool_nodes_text_t mpool_format_nodes(const mpool_set_t *nodes)
{
    mpool_nodes_text_t result;
    char *end = stpcpy(result.text, mpool_set_count(nodes) == 1 ? "node " : "nodes ");
    mpool_format_set(nodes, end, sizeof result.text - (size_t)(end - result.text));
    return result;
}
