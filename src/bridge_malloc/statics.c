/* The writable segments of the program and its libraries, where static arrays and common blocks
 * are. */
#include "../bridge_mpi/pools.h"
#include "bridge.h"

#include <link.h>
#include <mpool/placement.h>
#include <string.h>
#include <unistd.h>

/* A library's smaller data is its own tables, not the program's arrays. */
#define LEAST_OF_PROGRAM ((size_t)64 << 10)
#define LEAST_OF_LIBRARY ((size_t)1 << 20)
#define MOST_RANGES 256

/* With a second tier, the first takes as many pieces as it has room for. */
#define PIECE ((size_t)8 << 20)

/* The program and the libraries that it is linked with, which come first in the loader's list. */
static size_t linked_objects;

static int count_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)object, (void)size, (void)unused;
    linked_objects++;
    return 0;
}

void mpool_static_note_linked(void)
{
    if (!linked_objects)
        dl_iterate_phdr(count_object, NULL);
}

typedef struct {
    size_t objects_seen, count;
    struct {
        uintptr_t start, end;
    } ranges[MOST_RANGES];
} statics_t;

/* The loader makes the start of a writable segment read-only. */
static uintptr_t read_only_end(const struct dl_phdr_info *object)
{
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        if (part->p_type == PT_GNU_RELRO)
            return object->dlpi_addr + part->p_vaddr + part->p_memsz;
    }
    return 0;
}

static int list_ranges(struct dl_phdr_info *object, size_t size, void *arg)
{
    (void)size;
    statics_t *statics = arg;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    size_t least = *object->dlpi_name ? LEAST_OF_LIBRARY : LEAST_OF_PROGRAM;
    /* dlclose may unmap any other, whose addresses would then stay claimed. */
    if (++statics->objects_seen > linked_objects || strstr(object->dlpi_name, "/libmpool"))
        return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        uintptr_t start = object->dlpi_addr + part->p_vaddr;
        uintptr_t end = start + part->p_memsz;
        start = read_only_end(object) > start && read_only_end(object) <= end
                    ? read_only_end(object)
                    : start;
        if (part->p_type == PT_LOAD && (part->p_flags & PF_W) && end - start >= least &&
            statics->count < MOST_RANGES) {
            statics->ranges[statics->count].start = start / page * page;
            statics->ranges[statics->count++].end = (end + page - 1) / page * page;
        }
    }
    return 0;
}

mpool_status_t mpool_static_place(mpool_t *pool)
{
    static statics_t statics;
    mpool_static_note_linked();
    dl_iterate_phdr(list_ranges, &statics);
    size_t piece = mpool_bridge_hint(pool, "fallback") ? PIECE : SIZE_MAX;
    mpool_status_t status = MPOOL_OK;
    for (size_t i = 0; i < statics.count; i++) {
        uintptr_t end = statics.ranges[i].end;
        for (uintptr_t at = statics.ranges[i].start, size = 0; at < end && status == MPOOL_OK;
             at += size) {
            size = end - at < piece - at % piece ? end - at : piece - at % piece;
            status = mpool_place(pool, (void *)at, size);
        }
    }
    if (status != MPOOL_ERR_NOT_SUPPORTED)
        return status == MPOOL_OK
                   ? status
                   : MPOOL_FAIL(status, "its static data can't be placed: %s", mpool_last_error());
    mpool_bridge_warn("static data stays in plain DRAM: %s", mpool_last_error());
    return MPOOL_OK;
}
