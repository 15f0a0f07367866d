/* Real registrations: io_uring's fixed buffers. */
#include "../../examples/uring_registrar.h"
#include "../support/releases.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static uring_t uring;
static mpool_registrar_t registrar;
static int file;

static void open_uring(void)
{
    if (uring_open(&uring, &registrar) != MPOOL_OK)
        SKIP("%s", mpool_last_error());
    file = memfd_create("written", 0);
}

static bool writes_current_bytes(char *buffer, void *key)
{
    static char written[BUFFER];
    static int stamp;
    memset(buffer, ++stamp, BUFFER);
    EQUAL(uring_write(&uring, file, buffer, BUFFER, key), BUFFER);
    EQUAL(pread(file, written, BUFFER, 0), BUFFER);
    return memcmp(written, buffer, BUFFER) == 0;
}

TEST_EACH(after_a_release, release_case_count(), release_case_label)
{
    open_uring();
    check_release_case(_i, &registrar, writes_current_bytes);
}

TEST(a_registered_pool_stays_right_through_trims)
{
    open_uring();
    mpool_t *pool = new_pool(NULL);
    must_alloc(pool, 64);
    mpool_attachment_t *attachment = NULL;
    OK(mpool_attach(pool, &registrar, 0, &attachment));
    for (int round = 0; round < 6; round++) {
        char *block = must_alloc(pool, round % 2 ? 2 * MIB : 256 * KIB);
        void *key = NULL;
        OK(mpool_attachment_key(attachment, block, &key));
        REQUIRE(writes_current_bytes(block, key));
        OK(mpool_free(pool, block));
        OK(mpool_trim(pool));
    }
    OK(mpool_detach(attachment));
    EQUAL(uring.vacant_count, URING_SLOTS);
}

TEST(the_lock_limit_makes_the_cache_evict)
{
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * MIB, 2 * MIB});
    if (getuid() == 0)
        EQUAL(setuid(54321), 0);
    open_uring();
    mpool_rcache_t *cache = new_cache("monitor=manual", &registrar);
    char *memory = map_pages(NULL, 100 * BUFFER);
    mpool_region_t *region = NULL;
    for (int i = 0; i < 100; i++) {
        OK(mpool_rcache_get(cache, memory + i * BUFFER, BUFFER, 0, &region));
        REQUIRE(writes_current_bytes(memory + i * BUFFER, mpool_region_key(region)));
        mpool_rcache_put(cache, region);
    }
    REQUIRE(cache_stats(cache).evictions >= 68);
    FAILS(mpool_rcache_get(cache, memory, 100 * BUFFER, 0, &region), MPOOL_ERR_NO_MEMORY,
          "ulimit -l");
}
