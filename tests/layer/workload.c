/* Programs to trace, check for leaks and debug. Usage: workload NAME [NUMBER] */
#include "../support/require.h"

#include <mpool/mpool.h>
#include <mpool/rcache.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1024)

static long number;
static void *volatile kept;

static uint64_t next_random(uint64_t *state)
{
    return (*state = *state * 6364136223846793005ULL + 1442695040888963407ULL) >> 33;
}

/* 13 allocations, 10 frees, 1 resize in place, 1 bad free; at most 12 blocks and 1,035,000 bytes.
 */
static void known(void)
{
    void *blocks[10];
    for (int i = 0; i < 10; i++)
        blocks[i] = mpool_alloc(NULL, 1000, 64, i % 2 ? MPOOL_ALLOC_ZERO : 0);
    void *large = mpool_alloc(NULL, 1020000, 0, 0);
    REQUIRE((kept = mpool_realloc(NULL, blocks[0], 5000)) != blocks[0]);
    REQUIRE(mpool_realloc(NULL, large, 500000) == large);
    for (int i = 1; i < 10; i++)
        REQUIRE(mpool_free(NULL, blocks[i]) == MPOOL_OK);
    REQUIRE(mpool_free(NULL, blocks[1]) == MPOOL_ERR_BAD_POINTER);
    kept = mpool_alloc(NULL, 1000, 0, 0);
}

static mpool_status_t pin(void *arg, void *base, size_t size, unsigned access, void **key)
{
    (void)arg, (void)size, (void)access;
    *key = base;
    return MPOOL_OK;
}

static void unpin(void *arg, void *base, size_t size, void *key)
{
    (void)arg, (void)base, (void)size, (void)key;
}

/* Frees every other block of a registered pool, then asks for one that is larger than any gap. */
static void fragment(void)
{
    static void *blocks[400];
    mpool_registrar_t registrar = {sizeof registrar, pin, unpin, NULL};
    mpool_attachment_t *attachment = NULL;
    REQUIRE(mpool_attach(NULL, &registrar, MPOOL_ACCESS_LOCAL_WRITE, &attachment) == MPOOL_OK);
    uint64_t seed = 1;
    for (int i = 0; i < 400; i++, usleep(20))
        blocks[i] = mpool_alloc(NULL, 64 * KIB + next_random(&seed) % (128 * KIB), 0, 0);
    for (int i = 0; i < 400; i += 2, usleep(20))
        mpool_free(NULL, blocks[i]);
    kept = mpool_alloc(NULL, 16 * KIB * KIB, 0, 0);
    for (int i = 1; i < 400; i += 2, usleep(20))
        mpool_free(NULL, blocks[i]);
    mpool_detach(attachment);
}

static void *churn_in(void *seed_at)
{
    static _Atomic(void *) blocks[1000];
    uint64_t seed = (uintptr_t)seed_at;
    for (long step = 0; step < number; step++) {
        size_t size = 1 + next_random(&seed) % ((size_t)64 << next_random(&seed) % 13);
        void *block = mpool_alloc(NULL, size, 0, 0);
        REQUIRE(block && (step % 16 || (block = mpool_realloc(NULL, block, size + size / 2))));
        block = __atomic_exchange_n((void **)&blocks[next_random(&seed) % 1000], block,
                                    __ATOMIC_ACQ_REL);
        REQUIRE(mpool_free(NULL, block) == MPOOL_OK);
    }
    return NULL;
}

static void churn(void)
{
    churn_in(NULL);
}

static void threads(void)
{
    pthread_t others[4];
    for (uintptr_t i = 0; i < 4; i++)
        REQUIRE(pthread_create(&others[i], NULL, churn_in, (void *)(i + 1)) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(others[i], NULL);
}

/* A trim gives back the large block's memory, where the source can do that within a segment. */
static void trim(void)
{
    void *large = mpool_alloc(NULL, 30 * KIB * KIB, 0, 0);
    kept = mpool_realloc(NULL, large, 100 * KIB);
    REQUIRE(kept == large && mpool_trim(NULL) == MPOOL_OK);
    kept = mpool_alloc(NULL, KIB << 30, 0, 0);
}

static void crash(void)
{
    for (long i = 0; i < number; i++)
        kept = mpool_alloc(NULL, 100, 0, 0);
    raise(SIGKILL);
}

static void allocate_in_a_child(void)
{
    if (fork() == 0)
        exit(mpool_init() == MPOOL_OK && mpool_alloc(NULL, 300, 0, 0) ? 0 : 1);
    int status = 1;
    REQUIRE(wait(&status) > 0 && status == 0);
}

/* Two lives of the library, a child that allocates, and an exit without mpool_finalize(). */
static void lives(void)
{
    mpool_free(NULL, mpool_alloc(NULL, 100, 0, 0));
    REQUIRE(mpool_finalize() == MPOOL_OK);
    allocate_in_a_child();
    REQUIRE(mpool_init() == MPOOL_OK);
    kept = mpool_alloc(NULL, 200, 0, 0);
    allocate_in_a_child();
    kept = mpool_alloc(NULL, 200, 0, 0);
    exit(0);
}

static char *block_of(size_t size)
{
    char *block = mpool_alloc(NULL, size, 0, 0);
    REQUIRE(block);
    return memset(block, 1, size);
}

/* The neighbours are live, as they would be in a real program. */
static void overflow(void)
{
    kept = block_of((size_t)number);
    volatile char *block = block_of((size_t)number);
    kept = block_of((size_t)number);
    block[number] = 1;
}

static void underflow(void)
{
    kept = block_of((size_t)number);
    ((volatile char *)block_of((size_t)number))[-1] = 1;
}

static void use_after_free(void)
{
    char *block = block_of((size_t)number);
    mpool_free(NULL, block);
    kept = block_of((size_t)number);
    ((volatile char *)block)[number / 2] = 1;
}

static void use_after_shrinking(void)
{
    volatile char *block = mpool_realloc(NULL, block_of((size_t)number), (size_t)number / 2);
    block[number / 2] = 1;
}

/* No debugger may object to any of this. */
static void correct(void)
{
    static char range[64 * KIB];
    char *block = mpool_alloc(NULL, 100, 0, MPOOL_ALLOC_ZERO);
    for (size_t size = 100; size < 3000 * KIB; size = size * 3 + 1) {
        REQUIRE((block = mpool_realloc(NULL, block, size)) && block[99] == 0);
        memset(block + 100, 1, mpool_usable_size(block) - 100);
    }
    for (int nested = 0; nested < 2; nested++) {
        mpool_t *inner = NULL;
        mpool_options_t options = {sizeof options, nested ? block : range + 3, .size = 60 * KIB};
        REQUIRE(mpool_create(NULL, &options, &inner) == MPOOL_OK);
        REQUIRE(!nested || mpool_free(mpool_find(block + 99 * KIB), block) == MPOOL_ERR_BUSY);
        memset(mpool_alloc(inner, 50 * KIB, 0, 0), 2, 50 * KIB);
        REQUIRE(mpool_destroy(inner, MPOOL_DESTROY_FORCE) == MPOOL_OK);
        memset(options.base, 3, options.size);
    }
    REQUIRE(mpool_free(NULL, block) == MPOOL_OK);
    REQUIRE(mpool_free(NULL, block) == MPOOL_ERR_BAD_POINTER);
    void **only_pointer = mpool_alloc(NULL, sizeof(void *), 0, 0);
    *only_pointer = malloc(100);
    kept = only_pointer;
    number = 2000;
    churn();
}

/* The range starts a page past the alignment, so its block of 4 MiB needs nearly 6. */
static void aligned(void)
{
    for (int i = 0; i < 8; i++)
        REQUIRE(mpool_alloc(NULL, 100, 1024 * KIB, 0));
    mpool_t *pool = NULL;
    static _Alignas(4096) char memory[12288 * KIB];
    char *base = memory + (4 * KIB - (uintptr_t)memory) % (2048 * KIB);
    mpool_options_t options = {sizeof options, base, .size = 8192 * KIB};
    REQUIRE(mpool_create(NULL, &options, &pool) == MPOOL_OK);
    REQUIRE(mpool_alloc(pool, 4096 * KIB, 2048 * KIB, 0));
}

#define WORKLOAD(name)                                                                             \
    {                                                                                              \
#name, name                                                                                \
    }

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } workloads[] = {WORKLOAD(known),     WORKLOAD(fragment),       WORKLOAD(churn),
                     WORKLOAD(threads),   WORKLOAD(crash),          WORKLOAD(trim),
                     WORKLOAD(lives),     WORKLOAD(aligned),        WORKLOAD(overflow),
                     WORKLOAD(underflow), WORKLOAD(use_after_free), WORKLOAD(use_after_shrinking),
                     WORKLOAD(correct)};
    mpool_t *pool = NULL;
    REQUIRE(argc > 1);
    number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (strcmp(argv[1], "early_child") == 0) {
        REQUIRE(mpool_init() == MPOOL_OK);
        allocate_in_a_child();
        return 0;
    }
    if (mpool_init() != MPOOL_OK || mpool_lookup(NULL, &pool) != MPOOL_OK)
        return fprintf(stderr, "%s\n", mpool_last_error()) > 0;
    size_t at = 0;
    while (strcmp(workloads[at].name, argv[1]) != 0)
        REQUIRE(++at < sizeof workloads / sizeof *workloads);
    workloads[at].run();
    return mpool_finalize();
}
