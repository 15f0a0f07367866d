/*
 * Time and metadata as the counts grow. Usage: scale blocks|pools|regions COUNT
 * `miss` is a dependent load from as much memory as the metadata takes, for comparison.
 */
#include "idle_registrar.h"
#include "measure.h"

#include <sys/mman.h>

#define STEPS 500000
#define PAGE 4096

static size_t count;
static void **items;
static uint64_t seed = 1;
static mpool_rcache_t *cache;

static void open_block(size_t at)
{
    items[at] = mpool_alloc(NULL, 64, 0, 0);
}

static void open_pool(size_t at)
{
    if (mpool_create(NULL, NULL, (mpool_t **)&items[at]) == MPOOL_OK)
        mpool_free(NULL, mpool_alloc(items[at], 64, 0, 0));
}

static void use_block(size_t at)
{
    mpool_free(NULL, items[at]);
    open_block(at);
}

static void use_pool(size_t at)
{
    mpool_free(NULL, mpool_alloc(items[at], 64, 0, 0));
}

static void use_region(size_t at)
{
    mpool_region_t *region = NULL;
    require(mpool_rcache_get(cache, items[at], 1, 0, &region) == MPOOL_OK, "get");
    mpool_rcache_put(cache, region);
}

static void (*use)(size_t at);

static void run(void *unused, size_t steps)
{
    (void)unused;
    while (steps--)
        use((next_random(&seed) & UINT32_MAX) * count >> 32);
}

static void chase(void *lines, size_t steps)
{
    static size_t at;
    while (steps--)
        at = ((volatile size_t *)lines)[8 * at];
}

static double miss_ns(double bytes)
{
    size_t line_count = (size_t)(bytes / 64) + 2;
    size_t *lines = calloc(line_count, 64);
    require(lines != NULL, "calloc");
    for (size_t line = 1; line < line_count; line++) {
        size_t before = next_random(&seed) % line;
        lines[8 * line] = lines[8 * before];
        lines[8 * before] = line;
    }
    double ns = median_ns(chase, lines, STEPS);
    free(lines);
    return ns;
}

int main(int argc, char **argv)
{
    require(argc == 3 && mpool_init() == MPOOL_OK, "usage: scale blocks|pools|regions COUNT");
    pin_thread(0);
    count = strtoul(argv[2], NULL, 10);
    char kind = argv[1][0];
    char *pages = mmap(NULL, 2 * count * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require((items = calloc(count, sizeof *items)) && pages != MAP_FAILED, "memory");
    require(mpool_rcache_create("monitor=manual", &idle_registrar, &cache) == MPOOL_OK, "a cache");
    for (size_t at = 0; at < count; at++)
        items[at] = pages + 2 * at * PAGE;
    void (*open)(size_t) = kind == 'b' ? open_block : kind == 'p' ? open_pool : use_region;
    use = kind == 'b' ? use_block : kind == 'p' ? use_pool : use_region;

    double resident = process_bytes("RssAnon:");
    double start = now_ns();
    for (size_t at = 0; at < count; at++)
        open(at);
    printf("make %.1f\n", (now_ns() - start) / (double)count);
    require(mpool_last_status() == MPOOL_OK, mpool_last_error());
    double metadata = process_bytes("RssAnon:") - resident;
    printf("bytes %.1f\nuse %.1f\n", metadata / (double)count, median_ns(run, NULL, STEPS));
    printf("miss %.1f\n", miss_ns(metadata));
    return 0;
}
