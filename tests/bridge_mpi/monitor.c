/*
 * A cache inside an Open MPI job whose patcher is on. Usage: monitor before|after, for a cache made
 * before or after MPI_Init. Both the cache and Open MPI must go on hearing of unmaps.
 */
#include "../support/require.h"

#include <dlfcn.h>
#include <mpi.h>
#include <mpool/rcache.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

typedef void (*opal_release_fn)(void *base, size_t size, void *arg, bool from_alloc);

static uintptr_t pins;
static char *page;
static volatile bool mpi_heard;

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

static void on_mpi_release(void *base, size_t size, void *arg, bool from_alloc)
{
    (void)size, (void)arg, (void)from_alloc;
    mpi_heard |= base == page;
}

/* As a network transport's own cache does: it opens the memory framework, and listens. */
static void listen_as_open_mpi(void)
{
    int (*open_framework)(void *, int) = dlsym(RTLD_DEFAULT, "mca_base_framework_open");
    int (*listen)(opal_release_fn, void *) = dlsym(RTLD_DEFAULT, "opal_mem_hooks_register_release");
    if (!open_framework || !listen) {
        puts("not Open MPI");
        exit(0);
    }
    REQUIRE(open_framework(dlsym(RTLD_DEFAULT, "opal_memory_base_framework"), 0) == 0);
    REQUIRE(listen(on_mpi_release, NULL) == 0);
}

static void *key_of_page(mpool_rcache_t *cache)
{
    mpool_region_t *region = NULL;
    REQUIRE(mpool_rcache_get(cache, page, 1, 0, &region) == MPOOL_OK);
    void *key = mpool_region_key(region);
    mpool_rcache_put(cache, region);
    return key;
}

static void replace_page(void)
{
    munmap(page, 4096);
    REQUIRE(mmap(page, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
            page);
}

int main(int argc, char **argv)
{
    mpool_registrar_t registrar = {sizeof registrar, pin, unpin, NULL};
    mpool_rcache_t *cache = NULL;
    void *old_key = NULL;
    page = (char *)mmap(NULL, 12288, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
    REQUIRE(mpool_init() == MPOOL_OK);
    if (strcmp(argv[1], "before") == 0) {
        REQUIRE(mpool_rcache_create(NULL, &registrar, &cache) == MPOOL_OK);
        old_key = key_of_page(cache);
    }
    MPI_Init(&argc, &argv);
    listen_as_open_mpi();
    mpool_t *fake = NULL;
    if (!cache && mpool_lookup("mpool=fake", &fake) != MPOOL_OK)
        printf("fake: %s\n", mpool_last_error());
    REQUIRE(cache || mpool_rcache_create(NULL, &registrar, &cache) == MPOOL_OK);
    for (int round = 0; round < 3; round++) {
        mpi_heard = false;
        replace_page();
        REQUIRE(mpi_heard && key_of_page(cache) != old_key);
        old_key = key_of_page(cache);
    }
    mpool_rcache_stats_t stats = {.struct_size = sizeof stats};
    mpool_rcache_get_stats(cache, &stats);
    printf("both hear; monitor %s, %lu hits\n", stats.monitor, stats.hits);
    MPI_Finalize();
    return mpool_rcache_destroy(cache) != MPOOL_OK;
}
