/*
 * get+put on random regions of one page, every other page of a mapping.
 * Usage: rcache ucs|key|MONITOR_HINTS REGIONS THREADS; `key` is a registered pool's lookup.
 */
#include "idle_registrar.h"
#include "pair.h"

#ifdef IN_A_JOB
#include <mpi.h>
#endif
#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>

#define PAGE 4096
#define STREAM (1U << 18)

static char *streams[2][STREAM];
static mpool_rcache_t *ours;
static mpool_attachment_t *attachment;
static ucs_rcache_t *theirs;

static void run_ours(int id, size_t steps)
{
    for (size_t i = 0; i < steps; i++) {
        mpool_region_t *region = NULL;
        require(mpool_rcache_get(ours, streams[id][i], PAGE, 0, &region) == MPOOL_OK, "get");
        mpool_rcache_put(ours, region);
    }
}

static void run_keys(int id, size_t steps)
{
    void *key = NULL;
    for (size_t i = 0; i < steps; i++)
        require(mpool_attachment_key(attachment, streams[id][i], &key) == MPOOL_OK, "key");
}

static void run_theirs(int id, size_t steps)
{
    for (size_t i = 0; i < steps; i++) {
        ucs_rcache_region_t *region = NULL;
        require(ucs_rcache_get(theirs, streams[id][i], PAGE, PROT_READ, NULL, &region) == UCS_OK,
                "get");
        ucs_rcache_region_put(theirs, region);
    }
}

static ucs_status_t ucs_pin(void *context, ucs_rcache_t *cache, void *arg,
                            ucs_rcache_region_t *region, uint16_t flags)
{
    (void)context, (void)cache, (void)arg, (void)region, (void)flags;
    return UCS_OK;
}

static void ucs_unpin(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region)
{
    (void)context, (void)cache, (void)region;
}

static void open_theirs(void)
{
    static const ucs_rcache_ops_t ops = {.mem_reg = ucs_pin, .mem_dereg = ucs_unpin};
    ucs_rcache_params_t params = {.region_struct_size = sizeof(ucs_rcache_region_t),
                                  .alignment = PAGE,
                                  .max_alignment = PAGE,
                                  .ucm_events = UCM_EVENT_VM_UNMAPPED,
                                  .ops = &ops,
                                  .max_regions = SIZE_MAX,
                                  .max_size = SIZE_MAX,
                                  .max_unreleased = SIZE_MAX};
    require(ucs_rcache_create(&params, "bench", NULL, &theirs) == UCS_OK, "ucs_rcache_create");
}

int main(int argc, char **argv)
{
    require(argc == 4 && mpool_init() == MPOOL_OK, "usage: rcache CONTENDER REGIONS THREADS");
#ifdef IN_A_JOB
    MPI_Init(NULL, NULL);
#endif
    size_t regions = strtoul(argv[2], NULL, 10);
    void (*run)(int, size_t) = run_ours;
    if (strcmp(argv[1], "ucs") == 0) {
        open_theirs();
        run = run_theirs;
    } else if (strcmp(argv[1], "key") == 0) {
        require(mpool_attach(NULL, &idle_registrar, 0, &attachment) == MPOOL_OK, "attach");
        run = run_keys;
    } else if (mpool_rcache_create(argv[1], &idle_registrar, &ours) != MPOOL_OK) {
        require(0, mpool_last_error());
    }

    static char *pages[STREAM];
    char *memory = mmap(NULL, 2 * regions * PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    require(memory != MAP_FAILED && regions > 0 && regions <= STREAM, "REGIONS");
    for (size_t i = 0; i < regions; i++)
        streams[0][i] = pages[i] =
            attachment ? mpool_alloc(NULL, PAGE, 0, 0) : memory + 2 * i * PAGE;
    double start = now_ns();
    run(0, regions);
    printf("miss %.0f\n", (now_ns() - start) / (double)regions);
    uint64_t seed = 1;
    for (size_t i = 0; i < 2 * STREAM; i++)
        streams[i % 2][i / 2] = pages[next_random(&seed) % regions];
    start_threads((int)strtol(argv[3], NULL, 10), run);
    printf("ns %.2f\n", median_ns(run_all, NULL, STREAM / 2));
#ifdef IN_A_JOB
    MPI_Finalize();
#endif
    return 0;
}
