#include "releases.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)

char *map_pages(void *at, size_t size)
{
    char *pages = mmap(at, size, READ_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    REQUIRE(pages != MAP_FAILED);
    return pages;
}

mpool_rcache_t *new_cache(const char *hints, const mpool_registrar_t *registrar)
{
    if (SANITIZED && strstr(hints, "ucm"))
        SKIP("UCX's hooks and the sanitizers' interceptors exclude each other");
    mpool_rcache_t *cache = NULL;
    OK(mpool_init());
    if (mpool_rcache_create(hints, registrar, &cache) != MPOOL_OK &&
        (strstr(mpool_last_error(), "built without") || strstr(mpool_last_error(), "not allowed")))
        SKIP("%s", mpool_last_error());
    REQUIRE(cache);
    return cache;
}

mpool_rcache_stats_t cache_stats(mpool_rcache_t *cache)
{
    mpool_rcache_stats_t stats = {.struct_size = sizeof stats};
    OK(mpool_rcache_get_stats(cache, &stats));
    return stats;
}

/* The middle third of a mapping, so that it has neighbours on both sides. */
static char *from_mmap(void)
{
    return map_pages(NULL, 3 * BUFFER) + BUFFER;
}

static char *from_shared_mmap(void)
{
    return mmap(NULL, BUFFER, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static char *attach_sysv(void *at)
{
    int id = shmget(IPC_PRIVATE, BUFFER, 0600);
    char *pages = shmat(id, at, 0);
    shmctl(id, IPC_RMID, NULL);
    REQUIRE(pages != (void *)-1);
    return pages;
}

static char *from_sysv(void)
{
    return attach_sysv(NULL);
}

static char *allocated;

static char *from_malloc_of(size_t size)
{
    if (SANITIZED)
        SKIP("the sanitizer replaces malloc");
    allocated = malloc(size);
    return (char *)(((uintptr_t)allocated + BUFFER) & ~(uintptr_t)4095);
}

static char *from_large_malloc(void)
{
    return from_malloc_of(64 * MIB);
}

static char *from_arena(void)
{
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    return from_malloc_of(4 * MIB);
}

static char *from_brk(void)
{
    if (SANITIZED)
        SKIP("the sanitizer replaces malloc");
    /* With this much at its top, malloc leaves the break alone meanwhile. */
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, -1);
    void *volatile top = malloc(8 * MIB);
    free(top);
    sbrk((intptr_t)(-(uintptr_t)sbrk(0) & 4095));
    return sbrk(BUFFER);
}

static void by_munmap(char *buffer)
{
    munmap(buffer, BUFFER);
    map_pages(buffer, BUFFER);
}

static void by_raw_munmap(char *buffer)
{
    syscall(SYS_munmap, buffer, BUFFER);
    syscall(SYS_mmap, buffer, BUFFER, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
            -1, 0);
}

static void by_mremap_shrink(char *buffer)
{
    REQUIRE(mremap(buffer - BUFFER, 2 * BUFFER, BUFFER, 0) != MAP_FAILED);
    map_pages(buffer, BUFFER);
}

static void by_mremap_move(char *buffer)
{
    char *moved = mremap(buffer, BUFFER, 8 * BUFFER, MREMAP_MAYMOVE);
    REQUIRE(moved != MAP_FAILED && moved != buffer);
    map_pages(buffer, BUFFER);
}

static void by_mremap_onto(char *buffer)
{
    REQUIRE(mremap(from_mmap(), BUFFER, BUFFER, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
}

static void by_dontneed(char *buffer)
{
    EQUAL(madvise(buffer, BUFFER, MADV_DONTNEED), 0);
}

/* The kernel takes such pages only when it is short, which a raw call stands in for. */
static void by_lazy_free(char *buffer)
{
    EQUAL(madvise(buffer, BUFFER, MADV_FREE), 0);
    syscall(SYS_madvise, buffer, BUFFER, MADV_DONTNEED);
}

static void by_remove(char *buffer)
{
    EQUAL(madvise(buffer, BUFFER, MADV_REMOVE), 0);
}

static void by_map_fixed(char *buffer)
{
    REQUIRE(mmap(buffer, BUFFER, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
            buffer);
}

static void by_large_free(char *buffer)
{
    free(allocated);
    map_pages(buffer, BUFFER);
}

static void by_arena_trim(char *buffer)
{
    free(allocated);
    malloc_trim(0);
    REQUIRE(from_arena() == buffer);
}

static void by_brk(char *buffer)
{
    sbrk(-(intptr_t)BUFFER);
    REQUIRE(sbrk(BUFFER) == buffer);
}

static void by_shmdt(char *buffer)
{
    shmdt(buffer);
    attach_sysv(buffer);
}

static const struct {
    const char *name;
    char *(*obtain)(void);
    void (*replace)(char *buffer);
    bool unheard_by_ucm;
} releases[] = {
    {"munmap", from_mmap, by_munmap, false},
    {"mremap shrink", from_mmap, by_mremap_shrink, false},
    {"mremap move", from_mmap, by_mremap_move, false},
    {"MADV_DONTNEED", from_mmap, by_dontneed, false},
    {"MADV_FREE", from_mmap, by_lazy_free, false},
    {"MADV_REMOVE", from_shared_mmap, by_remove, false},
    {"MAP_FIXED", from_mmap, by_map_fixed, false},
    {"large free", from_large_malloc, by_large_free, false},
    {"arena trim", from_arena, by_arena_trim, false},
    {"brk", from_brk, by_brk, false},
    {"shmdt", from_sysv, by_shmdt, false},
    {"raw munmap", from_mmap, by_raw_munmap, true},
    {"MREMAP_FIXED onto it", from_mmap, by_mremap_onto, true},
};

/* Nobody calls the manual monitor here, so it shows what goes wrong without one. */
static const char *const monitors[] = {"monitor=manual", "monitor=userfaultfd", "monitor=ucm"};

int release_case_count(void)
{
    int count = COUNT_OF(monitors) * COUNT_OF(releases);
    for (int i = 0; i < COUNT_OF(releases); i++)
        count -= releases[i].unheard_by_ucm;
    return count;
}

const char *release_case_label(int index)
{
    static char label[96];
    snprintf(label, sizeof label, "%s, %s", releases[index % COUNT_OF(releases)].name,
             index < COUNT_OF(releases) ? "stale if unmonitored"
                                        : monitors[index / COUNT_OF(releases)]);
    return label;
}

static bool transfer_through(mpool_rcache_t *cache, char *buffer, transfer_fn transfer)
{
    mpool_region_t *region = NULL;
    OK(mpool_rcache_get(cache, buffer, BUFFER, MPOOL_ACCESS_REMOTE_WRITE, &region));
    bool right = transfer(buffer, mpool_region_key(region));
    mpool_rcache_put(cache, region);
    return right;
}

void check_release_case(int index, const mpool_registrar_t *registrar, transfer_fn transfer)
{
    int monitor = index / COUNT_OF(releases);
    int release = index % COUNT_OF(releases);
    mpool_rcache_t *cache = new_cache(monitors[monitor], registrar);
    /* Grows the cache's own records first, so that they don't land on top of the buffer. */
    REQUIRE(transfer_through(cache, from_mmap(), transfer));
    char *buffer = releases[release].obtain();
    REQUIRE(transfer_through(cache, buffer, transfer) && transfer_through(cache, buffer, transfer));
    bool unwatchable = monitor == 1 && releases[release].obtain == from_sysv;
    EQUAL(cache_stats(cache).hits, !unwatchable);
    releases[release].replace(buffer);
    EQUAL(transfer_through(cache, buffer, transfer), monitor != 0);
    OK(mpool_rcache_destroy(cache));
}
