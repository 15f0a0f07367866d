/* For programs that know nothing of mpool: asks the kernel where their memory is. */
#ifndef MPOOL_TESTS_VM_NODES_H
#define MPOOL_TESTS_VM_NODES_H

#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Touches every page. The test machine's high-bandwidth node beside CPU n is node 2 + n. */
static inline void report_share(const char *what, void *base, size_t size)
{
    size_t pages = 0;
    size_t beside = 0;
    for (size_t offset = 0; offset < size; offset += 4096, pages++) {
        volatile char *byte = (char *)base + offset;
        void *page = (void *)((uintptr_t)byte / 4096 * 4096);
        int node = -1;
        *byte = *byte;
        syscall(SYS_move_pages, 0, 1, &page, NULL, &node, 0);
        beside += node == 2 + sched_getcpu();
    }
    printf("%s beside CPU %d: %zu%%\n", what, sched_getcpu(), 100 * beside / (pages ? pages : 1));
}

#endif
