/* Serves OpenSHMEM's allocation calls from a symmetric heap in one block of OpenSHMEM's own. */
#include "hinted.h"
#include "placement.h"
#include "sizing.h"

#include <mpool/info.h>
#include <mpool/symheap.h>
#include <pshmem.h>
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For OpenSHMEM's own rounding and records, and for Fortran's SHPALLOC. */
#define HEADROOM ((size_t)8 << 20)
#define STAGING_SIZE 256

static mpool_symheap_t *heap;
static unsigned starts;  /* that no shmem_finalize has undone */
static bool is_too_late; /* for collective calls */
static size_t heap_size;
static char *staging, *range;
static struct {
    long long work[STAGING_SIZE + SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    long sync[SHMEM_REDUCE_SYNC_SIZE];
} * reduction;

static void report(const char *call)
{
    bool full = mpool_last_status() == MPOOL_ERR_NO_MEMORY;
    fprintf(stderr, "mpool: %s failed: %s%s\n", call, mpool_last_error(),
            full ? ", with " MPOOL_SHMEM_SIZE_VARIABLE " or the hint size=" : "");
}

static mpool_status_t barrier(void *unused)
{
    (void)unused;
    pshmem_barrier_all();
    return MPOOL_OK;
}

static mpool_status_t allgather(void *unused, const void *mine, void *all, size_t size)
{
    if (size > STAGING_SIZE)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the bridge can't gather %zu bytes", size);
    memcpy(staging, mine, size);
    pshmem_barrier_all();
    for (int rank = 0; rank < pshmem_n_pes(); rank++)
        pshmem_getmem((char *)all + (size_t)rank * size, staging, size, rank);
    return barrier(unused);
}

static size_t range_size(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (heap_size + page - 1) / page * page;
}

/* In pieces, since only `staging` is symmetric. */
static mpool_status_t sum(void *unused, uint64_t *values, size_t count)
{
    long long *words = (void *)staging;
    for (size_t done = 0, piece = 0; done < count; done += piece) {
        piece = count - done < STAGING_SIZE / sizeof *words ? count - done
                                                            : STAGING_SIZE / sizeof *words;
        memcpy(words, values + done, piece * sizeof *words);
        pshmem_barrier_all();
        pshmem_longlong_sum_to_all(words, words, (int)piece, 0, 0, pshmem_n_pes(), reduction->work,
                                   reduction->sync);
        memcpy(values + done, words, piece * sizeof *words);
    }
    return barrier(unused);
}

static void note_exit(void)
{
    is_too_late = true;
}

/* Open MPI ignores the specification's variable, and reads one of its own. */
static mpool_status_t before_init(void)
{
    if (starts)
        return MPOOL_OK;
    /* OpenSHMEM ends itself at exit. Handlers run in reverse, so this one comes just after that. */
    atexit(note_exit);
    is_too_late = false;
    mpool_status_t status = mpool_init();
    if (status == MPOOL_OK && !heap_size)
        status = mpool_shmem_heap_size(&heap_size);
    if (status == MPOOL_OK)
        status = mpool_shmem_plan_placement(range_size());
    char value[32];
    snprintf(value, sizeof value, "%zu", (status == MPOOL_OK ? heap_size : 0) + HEADROOM);
    setenv(MPOOL_SHMEM_SIZE_VARIABLE, value, 1);
    setenv("SHMEM_SYMMETRIC_HEAP_SIZE", value, 1);
    unsetenv("SMA_SYMMETRIC_SIZE");
    return status;
}

static mpool_status_t make_heap(void)
{
    staging = pshmem_malloc(STAGING_SIZE);
    reduction = pshmem_malloc(sizeof *reduction);
    for (size_t i = 0; reduction && i < SHMEM_REDUCE_SYNC_SIZE; i++)
        reduction->sync[i] = SHMEM_SYNC_VALUE;
    range = pshmem_align((size_t)sysconf(_SC_PAGESIZE), range_size());
    if (!staging || !reduction || !range)
        return MPOOL_FAIL(
            MPOOL_ERR_UNAVAILABLE,
            "OpenSHMEM can't give a heap of %zu bytes; lower " MPOOL_SHMEM_SIZE_VARIABLE,
            heap_size);
    mpool_status_t status = mpool_shmem_place(range, range_size());
    if (status != MPOOL_OK)
        return status;
    mpool_options_t options = {.struct_size = sizeof options, .base = range, .size = heap_size};
    mpool_team_t team = {.struct_size = sizeof team,
                         .rank = pshmem_my_pe(),
                         .size = pshmem_n_pes(),
                         .barrier = barrier,
                         .allgather = allgather};
    return mpool_symheap_create(MPOOL_SHMEM_HINTS, &options, &team, 0, &heap);
}

/* shmem_init can't return an error, and the parameters asked for what the job can't have. */
static void after_init(mpool_status_t status)
{
    if (starts++ || (status == MPOOL_OK && make_heap() == MPOOL_OK))
        return;
    report("start-up");
    pshmem_global_exit(EXIT_FAILURE);
}

MPOOL_API void shmem_init(void)
{
    mpool_status_t status = before_init();
    if (!starts)
        pshmem_init();
    after_init(status);
}

MPOOL_API int shmem_init_thread(int requested, int *provided)
{
    mpool_status_t status = before_init();
    int result = starts ? 0 : pshmem_init_thread(requested, provided);
    if (starts)
        pshmem_query_thread(provided);
    if (result == 0)
        after_init(status);
    return result;
}

MPOOL_API void start_pes(int npes)
{
    if (starts) /* it has no shmem_finalize to match */
        return;
    mpool_status_t status = before_init();
    pstart_pes(npes);
    after_init(status);
}

/* From OpenSHMEM 1.6 the calls are counted, and all but the last are barriers. */
MPOOL_API void shmem_finalize(void)
{
    if (is_too_late) {
        starts = 0;
        heap = NULL;
    }
    if (starts && --starts) {
        pshmem_barrier_all();
        return;
    }
    if (heap)
        mpool_summarize(pshmem_my_pe(), pshmem_n_pes(), sum, NULL);
    if (heap && mpool_symheap_destroy(heap) == MPOOL_OK) {
        mpool_shmem_unplace(range, range_size());
        pshmem_free(range);
        pshmem_free(reduction);
        pshmem_free(staging);
        mpool_finalize();
    }
    heap = NULL;
    pshmem_finalize();
}

static void *checked(const char *call, void *block, bool asked)
{
    if (!block && asked)
        report(call);
    return block;
}

MPOOL_API void *shmem_malloc(size_t size)
{
    return checked("shmem_malloc", mpool_symheap_malloc(heap, size), size);
}

MPOOL_API void *shmem_calloc(size_t count, size_t size)
{
    return checked("shmem_calloc", mpool_symheap_calloc(heap, count, size), count && size);
}

MPOOL_API void *shmem_align(size_t align, size_t size)
{
    return checked("shmem_align", mpool_symheap_align(heap, align, size), size);
}

MPOOL_API void shmem_free(void *ptr)
{
    if (!mpool_hinted_free(ptr) && mpool_symheap_free(heap, ptr) != MPOOL_OK)
        report("shmem_free");
}

MPOOL_API void *shmem_realloc(void *ptr, size_t size)
{
    void *resized = NULL;
    if (size == 0)
        shmem_free(ptr);
    else if (!mpool_hinted_realloc(ptr, size, &resized))
        resized = checked("shmem_realloc", mpool_symheap_realloc(heap, ptr, size), true);
    return resized;
}

static void *alloc_with_hints(const char *function, size_t size, long hints)
{
    void *block = size && hints && heap
                      ? mpool_hinted_alloc(function, size, hints, range - 2 * HEADROOM,
                                           range + heap_size + 2 * HEADROOM)
                      : NULL;
    return block ? block : shmem_malloc(size);
}

/* NOLINTBEGIN(readability-redundant-declaration): only some OpenSHMEMs declare them */
MPOOL_API void *shmem_malloc_with_hints(size_t size, long hints);
MPOOL_API void *shmemx_malloc_with_hint(size_t size, long hint);
/* NOLINTEND(readability-redundant-declaration) */

void *shmem_malloc_with_hints(size_t size, long hints)
{
    return alloc_with_hints("pshmem_malloc_with_hints", size, hints);
}

void *shmemx_malloc_with_hint(size_t size, long hint)
{
    return alloc_with_hints("pshmemx_malloc_with_hint", size, hint);
}

#define ALSO_NAMED(name, original)                                                                 \
    MPOOL_API __typeof__(original)(name) __attribute__((alias(#original)))
ALSO_NAMED(shmalloc, shmem_malloc);
ALSO_NAMED(shmemalign, shmem_align);
ALSO_NAMED(shrealloc, shmem_realloc);
ALSO_NAMED(shfree, shmem_free);
