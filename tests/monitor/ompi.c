/* A cache in an Open MPI job whose hooks are on, and after its end. */
#include "../support/require.h"

#include <dlfcn.h>
#include <mpi.h>
#include <mpool/rcache.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE ((size_t)1 << 18)

static mpool_rcache_t *cache;
static uintptr_t pins;

static mpool_status_t pin(void *arg, void *base, size_t size, unsigned access, void **key)
{
    (void)arg, (void)base, (void)size, (void)access;
    *key = (void *)++pins;
    return MPOOL_OK;
}

static void unpin(void *arg, void *base, size_t size, void *key)
{
    (void)arg, (void)base, (void)size, (void)key;
}

static uintptr_t pins_after_using(char *buffer)
{
    mpool_region_t *region = NULL;
    REQUIRE(mpool_rcache_get(cache, buffer + SIZE / 2, 1, 0, &region) == MPOOL_OK);
    mpool_rcache_put(cache, region);
    return pins;
}

static const char *monitor(void)
{
    mpool_rcache_stats_t stats = {.struct_size = sizeof stats};
    REQUIRE(mpool_rcache_get_stats(cache, &stats) == MPOOL_OK);
    return stats.monitor;
}

int main(void)
{
    MPI_Init(NULL, NULL);
    int (*level)(void) =
        __extension__(int (*)(void)) dlsym(RTLD_DEFAULT, "opal_mem_hooks_support_level");
    if (!level || !level()) {
        puts("no hooks");
        return MPI_Finalize();
    }
    mpool_registrar_t registrar = {sizeof registrar, pin, unpin, NULL};
    REQUIRE(mpool_init() == MPOOL_OK && mpool_rcache_create(NULL, &registrar, &cache) == MPOOL_OK);
    REQUIRE(strcmp(monitor(), "ompi") == 0);
    char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int use = 0; use < 2; use++)
        REQUIRE(pins_after_using(buffer) == 1);
    madvise(buffer, SIZE, MADV_DONTNEED);
    REQUIRE(pins_after_using(buffer) == 2);

    char *top = sbrk(SIZE);
    REQUIRE(pins_after_using(top) == 3);
    sbrk(-(intptr_t)SIZE);
    REQUIRE(sbrk(SIZE) == top && pins_after_using(top) == 4);

    MPI_Finalize();
    madvise(buffer, SIZE, MADV_DONTNEED);
    REQUIRE(pins_after_using(buffer) == 5 && strcmp(monitor(), "ompi") != 0);
    return mpool_rcache_destroy(cache) != MPOOL_OK;
}
