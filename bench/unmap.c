/* What a monitor adds to munmap of one page. Usage: unmap MONITOR_HINTS */
#include "idle_registrar.h"
#include "measure.h"

#include <sys/mman.h>

#define PAGES 200
#define PAGE 4096

static double time_unmaps(mpool_rcache_t *watcher)
{
    char *pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    for (size_t i = 0; watcher && i < PAGES; i++) {
        mpool_region_t *region = NULL;
        require(mpool_rcache_get(watcher, pages + i * PAGE, PAGE, 0, &region) == MPOOL_OK, "get");
        mpool_rcache_put(watcher, region);
    }
    double start = now_ns();
    for (size_t i = 0; i < PAGES; i++)
        munmap(pages + i * PAGE, PAGE);
    return (now_ns() - start) / PAGES;
}

int main(int argc, char **argv)
{
    mpool_rcache_t *cache = NULL;
    require(argc == 2, "usage: unmap MONITOR_HINTS");
    if (mpool_init() != MPOOL_OK ||
        mpool_rcache_create(argv[1], &idle_registrar, &cache) != MPOOL_OK)
        require(0, mpool_last_error());
    for (int watched = 0; watched < 2; watched++) {
        float times[BATCHES];
        for (int batch = 0; batch < BATCHES; batch++)
            times[batch] = (float)time_unmaps(watched ? cache : NULL);
        printf("%s %.0f\n", watched ? "watched" : "unwatched", median(times));
    }
    return 0;
}
