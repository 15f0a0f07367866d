#include "util/os.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define HUGE_TABLE (2 * MPOOL_MIB)

size_t mpool_os_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

long mpool_os_launcher_rank(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < MPOOL_COUNT_OF(variables); i++) {
        const char *text = secure_getenv(variables[i]);
        char *end = NULL;
        long rank = text ? strtol(text, &end, 10) : -1;
        if (rank >= 0 && rank <= INT32_MAX && end != text && !*end)
            return rank;
    }
    return -1;
}

uint64_t mpool_os_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void mpool_os_back_off(unsigned *rounds)
{
    if (++*rounds < 64)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

void mpool_os_mutex_init(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

size_t mpool_os_align_slack(size_t align)
{
    size_t page = mpool_os_page_size();
    return align > page ? align - page : 0;
}

void *mpool_os_align_mapping(void *mapping, size_t size, size_t align)
{
    if (mapping == MAP_FAILED)
        return NULL;
    size_t slack = mpool_os_align_slack(align);
    size_t head = slack ? -(uintptr_t)mapping & (align - 1) : 0;
    if (head)
        munmap(mapping, head);
    if (slack > head)
        munmap((char *)mapping + head + size, slack - head);
    return (char *)mapping + head;
}

void *mpool_os_map(size_t size, size_t align, int extra_flags)
{
    return mpool_os_align_mapping(mmap(NULL, size + mpool_os_align_slack(align),
                                       PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | extra_flags, -1, 0),
                                  size, align);
}

/* Before Linux 4.17 the address is only a wish. */
bool mpool_os_hold_addresses(void *base, size_t size)
{
    void *held = mmap(base, size, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (held != base && held != MAP_FAILED)
        munmap(held, size);
    return held == base;
}

bool mpool_os_read_text(const char *path, char *text, size_t capacity)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    size_t used = 0;
    ssize_t got = 0;
    while (used < capacity - 1 && (got = read(file, text + used, capacity - 1 - used)) > 0)
        used += (size_t)got;
    close(file);
    text[used - (used && text[used - 1] == '\n')] = '\0';
    return got >= 0;
}

uint64_t mpool_os_read_number(const char *label, const char *path_format, ...)
{
    char path[256];
    va_list args;
    va_start(args, path_format);
    vsnprintf(path, sizeof path, path_format, args);
    va_end(args);
    char text[4096];
    const char *at = mpool_os_read_text(path, text, sizeof text) ? strstr(text, label) : NULL;
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

bool mpool_os_find_mappings(const void *base, size_t size, mpool_mappings_t *mappings)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    mpool_mappings_t found = {.start = UINTPTR_MAX, .end = (uintptr_t)base, .private = true};
    char *line = NULL;
    size_t capacity = 0;
    while (found.end < (uintptr_t)base + size && getline(&line, &capacity, maps) > 0) {
        char *at = NULL;
        uintptr_t start = strtoul(line, &at, 16);
        uintptr_t end = strtoul(at + 1, &at, 16);
        if (start <= found.end && found.end < end)
            found = (mpool_mappings_t){mpool_min(found.start, start), end,
                                       found.private && at[strlen(" rwx")] == 'p'};
    }
    free(line);
    fclose(maps);
    *mappings = found;
    return found.end >= (uintptr_t)base + size;
}

void *mpool_os_table_alloc(size_t size)
{
    if (size < HUGE_TABLE)
        return calloc(1, size);
    size = mpool_round_up(size, HUGE_TABLE);
    void *table = mpool_os_map(size, HUGE_TABLE, 0);
    if (table)
        madvise(table, size, MADV_HUGEPAGE);
    return table;
}

void mpool_os_table_free(void *table, size_t size)
{
    if (size < HUGE_TABLE)
        free(table);
    else if (table)
        munmap(table, mpool_round_up(size, HUGE_TABLE));
}

/* Copies rather than remaps, because UCX 1.13's hooks break mremap. */
void *mpool_os_table_grow(void *table, size_t old_size, size_t new_size)
{
    void *grown = mpool_os_table_alloc(new_size);
    if (grown && table) {
        memcpy(grown, table, old_size);
        mpool_os_table_free(table, old_size);
    }
    return grown;
}

static long membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0);
}

bool mpool_os_can_fence_threads(void)
{
    long commands = membarrier(MEMBARRIER_CMD_QUERY);
    return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

/* Registers at first need: with threads running, that takes milliseconds. */
bool mpool_os_fence_threads(void)
{
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
        return true;
    return errno == EPERM && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0 &&
           membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
}
