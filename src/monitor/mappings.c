#include "monitor/mappings.h"

#include "util/wait.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* A range is one word, so that it is read whole: its start, then its size, in units of 4 KiB. */
#define UNIT_BITS 12U
#define SIZE_BITS 24U
#define MOST_UNITS ((UINT64_C(1) << SIZE_BITS) - 1)

static mpool_mappings_t unpack(uint64_t word)
{
    uintptr_t start = word >> SIZE_BITS << UNIT_BITS;
    return (mpool_mappings_t){.start = start, .end = start + ((word & MOST_UNITS) << UNIT_BITS)};
}

bool mpool_known_find(mpool_known_t *known, const void *base, size_t size, mpool_mappings_t *found)
{
    for (size_t i = 0; i < MPOOL_COUNT_OF(known->ranges); i++) {
        *found = unpack(known->ranges[i]);
        if (found->start <= (uintptr_t)base && (uintptr_t)base + size <= found->end)
            return true;
    }
    return false;
}

void mpool_known_add(mpool_known_t *known, const mpool_mappings_t *mappings)
{
    uint64_t start = mappings->start >> UNIT_BITS;
    uint64_t units = (mappings->end - mappings->start) >> UNIT_BITS;
    if (units <= MOST_UNITS && start >> (64 - SIZE_BITS) == 0)
        known->ranges[known->next++ % MPOOL_COUNT_OF(known->ranges)] = start << SIZE_BITS | units;
}

void mpool_known_forget(mpool_known_t *known, const void *base, size_t size)
{
    uintptr_t start = (uintptr_t)base;
    for (size_t i = 0; i < MPOOL_COUNT_OF(known->ranges); i++) {
        mpool_mappings_t range = unpack(known->ranges[i]);
        if (start < range.end && (range.start <= start || range.start - start < size))
            known->ranges[i] = 0;
    }
}

/* PROCMAP_QUERY of Linux 6.11, which older headers lack. */
typedef struct {
    uint64_t size, flags, address, start, end, unused[8];
} query_t;
#define QUERY _IOWR('f', 17, query_t)

bool mpool_mappings_query(const void *base, size_t size, mpool_mappings_t *found)
{
    MPOOL_DEFER_CANCELLATION;
    int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    query_t first = {.size = sizeof first, .address = (uintptr_t)base};
    query_t last = {.size = sizeof last, .address = (uintptr_t)base + size - 1};
    bool answered = ioctl(file, QUERY, &first) == 0 &&
                    (last.address < first.end || ioctl(file, QUERY, &last) == 0);
    close(file);
    *found = (mpool_mappings_t){.start = first.start, .end = mpool_max(first.end, last.end)};
    return answered;
}

static bool count_line(const char *line, void *count)
{
    (void)line;
    ++*(uint64_t *)count;
    return true;
}

/* Counting reads every mapping, so one answer lasts for a number of calls in proportion. */
bool mpool_mappings_may_add(void)
{
    static atomic_long calls_left = 256;
    static atomic_bool crowded;
    if (calls_left-- <= 0) {
        uint64_t limit = mpool_os_read_number("", "/proc/sys/vm/max_map_count");
        uint64_t count = 0;
        mpool_os_each_line("/proc/self/maps", '\n', count_line, &count);
        limit = limit ? limit : UINT16_MAX;
        crowded = count > limit / 2;
        calls_left = (long)(limit / 8);
    }
    return !crowded;
}
