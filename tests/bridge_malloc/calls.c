/* A program that is linked with the malloc bridge. Usage: calls PART */
#include "../support/require.h"

#include <errno.h>
#include <locale.h>
#include <malloc.h>
#include <mpool/mpool.h>
#include <mpool/placement.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static char *from_constructor;
static char common_block[8 * MIB];
static volatile size_t too_large = SIZE_MAX - 100;

__attribute__((constructor)) static void allocate_early(void)
{
    from_constructor = malloc(MIB);
}

static void free_late(void)
{
    free(from_constructor);
    free(malloc(MIB));
    puts("all as expected");
}

static void require_served(void *block, size_t size, size_t align)
{
    REQUIRE(mpool_usable_size(block) >= size && malloc_usable_size(block) >= size);
    REQUIRE((uintptr_t)block % align == 0 && errno == EDOM);
    free(memset(block, 1, size));
    REQUIRE(errno == EDOM);
}

static void make_every_call(void)
{
    void *block = NULL;
    errno = EDOM;
    REQUIRE(mpool_find(from_constructor) && !mpool_find(common_block));
    require_served(malloc(64 * KIB), 64 * KIB, 16);
    require_served(reallocarray(NULL, 100, KIB), 100 * KIB, 16);
    require_served(aligned_alloc(MIB, MIB), MIB, MIB);
    require_served(memalign(8 * KIB, 70000), 70000, 8 * KIB);
    require_served(valloc(70000), 70000, 4 * KIB);
    require_served(pvalloc(70000), 72 * KIB, 4 * KIB);
    REQUIRE(posix_memalign(&block, 64, MIB) == 0);
    require_served(block, MIB, 64);
    char *zeros = calloc(KIB, KIB);
    REQUIRE(zeros[0] == 0 && memcmp(zeros, zeros + 1, MIB - 1) == 0);
    require_served(zeros, MIB, 16);

    REQUIRE(posix_memalign(&block, 24, MIB) == EINVAL && posix_memalign(&block, 4, MIB) == EINVAL);
    errno = 0;
    REQUIRE(!malloc(too_large) && errno == ENOMEM);
    REQUIRE(!calloc(too_large, 2) && !pvalloc(too_large));
    errno = 0;
    REQUIRE(!reallocarray(NULL, too_large, 2) && errno == ENOMEM);
    block = malloc(0);                          // NOLINT(clang-analyzer-optin.portability.UnixAPI)
    REQUIRE(block && !realloc(malloc(MIB), 0)); // NOLINT(clang-analyzer-optin.portability.UnixAPI)
    free(block);
}

/* With mpool_base_malloc_max=4M. */
static void cross_both_lines(void)
{
    char *block = strdup("kept");
    for (size_t size = 8; size < 20 * MIB; size += size / 3) {
        block = realloc(block, size); // NOLINT(bugprone-suspicious-realloc-usage)
        REQUIRE(strcmp(block, "kept") == 0 && malloc_usable_size(block) >= size);
        REQUIRE(!mpool_find(block) == (size < 64 * KIB || size > 4 * MIB));
    }
    free(block);
}

/* With size=8M. */
static void fill_the_pool(void)
{
    char *block = memset(malloc(MIB), 7, MIB);
    for (int i = 0; i < 3; i++) {
        errno = 0;
        REQUIRE(!malloc(9 * MIB) && errno == ENOMEM);
    }
    char *grown = realloc(block, 9 * MIB);
    REQUIRE(!grown && block[MIB - 1] == 7); // NOLINT(clang-analyzer-unix.Malloc)
    free(block);
}

static void *complain_while_cancelled(void *unused)
{
    char *volatile block = malloc(MIB);
    pthread_cancel(pthread_self());
    REQUIRE(!malloc(9 * MIB));
    free(block);
    free(block); // NOLINT(clang-analyzer-unix.Malloc)
    return unused;
}

static void complain_without_cancelling(void)
{
    pthread_t thread;
    void *result = NULL;
    pthread_create(&thread, NULL, complain_while_cancelled, NULL);
    pthread_join(thread, &result);
    REQUIRE(result != PTHREAD_CANCELED);
}

static void fork_and_spawn(void)
{
    char *block = memset(malloc(MIB), 7, MIB);
    pid_t child = fork();
    if (child == 0) {
        free(from_constructor);
        free(memset(malloc(2 * MIB), 1, 2 * MIB));
        if (!getenv("CHILD_LACKS_HEAP"))
            REQUIRE(block[MIB - 1]++ == 7);
        _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0 && block[MIB - 1] == 7);
    REQUIRE(system("exit 3") == 3 << 8); // NOLINT(cert-env33-c)
    free(block);
}

static pthread_key_t key;

static void *leave_a_block(void *unused)
{
    for (size_t i = 0; i < 2000; i++)
        free(malloc(i * 997 % (300 * KIB) + 1));
    pthread_setspecific(key, malloc(MIB));
    return unused;
}

static void fork_among_threads(void)
{
    pthread_t threads[4];
    pthread_key_create(&key, free);
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 4; i++)
            pthread_create(&threads[i], NULL, leave_a_block, NULL);
        fork_and_spawn();
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    }
}

static atomic_bool is_flushing;

static ssize_t write_by_allocating(void *unused, const char *text, size_t size)
{
    (void)unused, (void)text;
    is_flushing = true;
    usleep(200000); /* for the fork to begin */
    free(malloc(3 * MIB));
    return (ssize_t)size;
}

static void *flush_all(void *unused)
{
    fflush(NULL);
    return unused;
}

/* fflush(NULL) holds the list of streams, which fork takes too, while a stream may allocate. */
static void fork_during_a_flush(void)
{
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_by_allocating});
    pthread_t thread;
    alarm(20);
    fork_and_spawn(); /* with one thread, glibc leaves the list's lock alone */
    fputc('x', stream);
    pthread_create(&thread, NULL, flush_all, NULL);
    while (!is_flushing)
        usleep(1000);
    fork_and_spawn();
    pthread_join(thread, NULL);
    fclose(stream);
}

static atomic_bool has_added_handlers;

static void *add_handlers(void *unused)
{
    for (int i = 0; i < 3000; i++)
        pthread_atfork(NULL, NULL, NULL);
    has_added_handlers = true;
    return unused;
}

/* glibc grows its list of handlers under a lock that fork takes after mpool's. */
static void fork_while_handlers_are_added(void)
{
    for (int round = 0; round < 200; round++) {
        int status = -1;
        if (fork() == 0) {
            pthread_t thread;
            alarm(20);
            pthread_create(&thread, NULL, add_handlers, NULL);
            while (!has_added_handlers) {
                if (fork() == 0)
                    _exit(0);
                wait(NULL);
            }
            _exit(0);
        }
        REQUIRE(wait(&status) > 0 && status == 0);
    }
}

/* A placed page of the C library's heap is in the pool, but its blocks are not the pool's. */
static void free_beside_placed_pages(void)
{
    REQUIRE(mpool_find(common_block + 4 * MIB) &&
            !mpool_holds(mpool_find(from_constructor), common_block));
    char *small = aligned_alloc(16 * KIB, 16 * KIB);
    REQUIRE(mpool_place(NULL, small, 16 * KIB) == MPOOL_OK && mpool_find(small));
    free(small);
}

static void write_and_free(void)
{
    char *block = malloc(200 * MIB);
    for (size_t at = 0; at < 100 * MIB; at += 4 * KIB)
        ((volatile char *)block)[at] = 1;
    free(block);
}

/* Outside the C locale, strerror looks for a translation, and allocates. */
static void outgrow_the_trace_in_a_locale(void)
{
    alarm(10);
    setlocale(LC_ALL, "C.UTF-8");
    for (int i = 0; i < 200000; i++)
        mpool_free(NULL, mpool_alloc(NULL, 100, 0, 0));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {{"every_call", make_every_call},
                 {"cross", cross_both_lines},
                 {"full", fill_the_pool},
                 {"fork", fork_and_spawn},
                 {"threads", fork_among_threads},
                 {"placed", free_beside_placed_pages},
                 {"write", write_and_free},
                 {"locale", outgrow_the_trace_in_a_locale},
                 {"flush", fork_during_a_flush},
                 {"handlers", fork_while_handlers_are_added},
                 {"cancel", complain_without_cancelling}};
    for (size_t i = 0; argc > 1 && i < sizeof parts / sizeof *parts; i++) {
        if (strcmp(argv[1], parts[i].name) == 0 && atexit(free_late) == 0)
            parts[i].run();
    }
    return 0;
}
