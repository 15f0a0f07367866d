/*
 * A complete out-of-tree component: shared memory that shows under a label in /proc/PID/maps, and
 * can be locked in RAM. It gives the heap a source, and the heap does the rest.
 *
 *     make
 *     MPOOL_MCA_mpool_base_component_path=$PWD mpool_info --hints locked=yes
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <mpool/heap.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct {
    bool locked;
    char label[200];
} shm_t;

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    const shm_t *shm = arg;
    int file = memfd_create(shm->label, MFD_CLOEXEC);
    segment->base = MAP_FAILED;
    if (file >= 0 && ftruncate(file, (off_t)segment->size) == 0)
        segment->base = mmap(NULL, segment->size, PROT_READ | PROT_WRITE,
                             MAP_SHARED | (shm->locked ? MAP_LOCKED : 0), file, 0);
    int error = errno;
    if (file >= 0)
        close(file);
    if (segment->base == MAP_FAILED)
        return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY, "can't map shared memory: %s; see `ulimit -l`",
                          strerror(error));
    return MPOOL_OK;
}

static void unmap(void *arg, const mpool_segment_t *segment)
{
    (void)arg;
    munmap(segment->base, segment->size);
}

static mpool_status_t query(const mpool_request_t *request)
{
    struct rlimit limit;
    if (mpool_request_number(request, "locked", false) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur == 0)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "no memory may be locked; raise `ulimit -l`");
    return MPOOL_OK;
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    mpool_param_info_t label = {.struct_size = sizeof label};
    mpool_status_t status = mpool_param_get("mpool_shm_label", &label);
    if (status != MPOOL_OK)
        return status;
    shm_t *shm = calloc(1, sizeof *shm);
    if (!shm)
        return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY, "no memory for the shm pool's record");
    shm->locked = mpool_request_number(request, "locked", false);
    strncpy(shm->label, label.value, sizeof shm->label - 1);

    /* Without MPOOL_CAN_FORK, since a child would share these pages with its parent. */
    mpool_source_t source = {.struct_size = sizeof source,
                             .arg = shm,
                             .capabilities = MPOOL_CAN_CPU_ACCESS | MPOOL_CAN_MPI_ALLOC_MEM,
                             .flags = MPOOL_SOURCE_ZEROED,
                             .map = map,
                             .unmap = unmap,
                             .close = free};
    status = mpool_heap_create(request, &source, module);
    if (status != MPOOL_OK)
        free(shm);
    return status;
}

static const mpool_option_t params[] = {
    {MPOOL_OPTION("label", MPOOL_TYPE_TEXT, "The name of its mappings"), .default_value = "mpool"},
    {0},
};

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("locked", MPOOL_TYPE_BOOL, "Keep the pages in RAM")},
    MPOOL_HEAP_HINTS,
    {0},
};

const mpool_component_t mpool_plugin = {MPOOL_COMPONENT("shm", "Labelled shared memory", 5),
                                        .params = params, .hints = hints, .query = query,
                                        .create = create};
