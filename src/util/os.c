#include "util/os.h"

#include "util/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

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

uint64_t mpool_os_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

size_t mpool_os_align_slack(size_t align)
{
    size_t page = mpool_os_page_size();
    return align > page ? align - page : 0;
}

static void *align_mapping(char *mapping, size_t size, size_t align, void (*unmap)(void *, size_t))
{
    if (mapping == MAP_FAILED)
        return NULL;
    size_t slack = mpool_os_align_slack(align);
    size_t head = slack ? -(uintptr_t)mapping & (align - 1) : 0;
    if (head)
        unmap(mapping, head);
    if (slack > head)
        unmap(mapping + head + size, slack - head);
    return mapping + head;
}

static void unmap(void *base, size_t size)
{
    munmap(base, size);
}

void *mpool_os_align_mapping(void *mapping, size_t size, size_t align)
{
    return align_mapping(mapping, size, align, unmap);
}

void *mpool_os_map(size_t size, size_t align, int extra_flags)
{
    return mpool_os_align_mapping(mmap(NULL, size + mpool_os_align_slack(align),
                                       PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | extra_flags, -1, 0),
                                  size, align);
}

static void *map_unhooked(size_t size, int flags, int file, uint64_t offset)
{
    return (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, file, offset);
}

void *mpool_os_map_unhooked(size_t size, size_t align)
{
    size_t mapped = size + mpool_os_align_slack(align);
    return align_mapping(map_unhooked(mapped, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size, align,
                         mpool_os_unmap_unhooked);
}

void *mpool_os_map_file_unhooked(int file, uint64_t offset, size_t size)
{
    void *mapping = map_unhooked(size, MAP_SHARED, file, offset);
    return mapping == MAP_FAILED ? NULL : mapping;
}

void mpool_os_unmap_unhooked(void *base, size_t size)
{
    syscall(SYS_munmap, base, size);
}

void mpool_os_advise_unhooked(void *base, size_t size, int advice)
{
    syscall(SYS_madvise, base, size, advice);
}

/* Linux before 4.17 ignores MAP_FIXED_NOREPLACE, so check the address. */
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
    MPOOL_DEFER_CANCELLATION;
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
    char text[1024];
    const char *at = mpool_os_read_text(path, text, sizeof text) ? strstr(text, label) : NULL;
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

static void add_mapping(const char *line, mpool_mappings_t *found)
{
    char *at = NULL;
    uintptr_t start = strtoul(line, &at, 16);
    uintptr_t end = strtoul(at + 1, &at, 16);
    if (start <= found->end && found->end < end)
        *found = (mpool_mappings_t){mpool_min(found->start, start), end,
                                    found->private && at[strlen(" rwx")] == 'p'};
}

/* It reads without stdio, which would call malloc. Only the start of each line matters. */
bool mpool_os_find_mappings(const void *base, size_t size, mpool_mappings_t *mappings)
{
    MPOOL_DEFER_CANCELLATION;
    int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        return false;
    *mappings = (mpool_mappings_t){.start = UINTPTR_MAX, .end = (uintptr_t)base, .private = true};
    uintptr_t end = (uintptr_t)base + size;
    char chunk[1024];
    char line[48] = "";
    size_t used = 0;
    for (ssize_t got; mappings->end < end && (got = read(maps, chunk, sizeof chunk)) > 0;) {
        for (ssize_t i = 0; i < got && mappings->end < end; i++) {
            if (used < sizeof line - 1)
                line[used++] = chunk[i];
            if (chunk[i] == '\n') {
                add_mapping(line, mappings);
                used = 0;
            }
        }
    }
    close(maps);
    return mappings->end >= end;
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
