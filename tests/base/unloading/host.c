/*
 * Loads two runtimes, ends and unloads the first before the second, and lets the threads that used
 * them exit only afterwards. It doesn't link libmpool itself. Usage: host RUNTIME RUNTIME
 */
#include "../../support/require.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define THREADS 4

typedef struct {
    void *library;
    int (*start)(void), (*stop)(void), (*free)(void *block);
    void *(*alloc)(size_t size);
} runtime_t;

static runtime_t runtimes[2];
static pthread_barrier_t used, unloaded;
static void *late_block;

static void load(runtime_t *runtime, const char *path)
{
    REQUIRE((runtime->library = dlopen(path, RTLD_NOW | RTLD_LOCAL)) || !puts(dlerror()));
    *(void **)&runtime->start = dlsym(runtime->library, "runtime_start");
    *(void **)&runtime->stop = dlsym(runtime->library, "runtime_stop");
    *(void **)&runtime->alloc = dlsym(runtime->library, "runtime_alloc");
    *(void **)&runtime->free = dlsym(runtime->library, "runtime_free");
    REQUIRE(runtime->start() == 0);
}

static void use(const runtime_t *runtime)
{
    char *block = runtime->alloc(5000);
    REQUIRE(block && runtime->free(memset(block, 1, 5000)) == 0);
}

static void *use_both_then_wait(void *unused)
{
    use(&runtimes[0]);
    use(&runtimes[1]);
    pthread_barrier_wait(&used);
    pthread_barrier_wait(&unloaded);
    return unused;
}

static void run_round(char **paths, int first_to_end)
{
    pthread_t threads[THREADS];
    load(&runtimes[0], paths[0]);
    load(&runtimes[1], paths[1]);
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, use_both_then_wait, NULL) == 0);
    pthread_barrier_wait(&used);
    runtime_t *first = &runtimes[first_to_end];
    runtime_t *second = &runtimes[!first_to_end];
    char *block = second->alloc(100);
    REQUIRE(block && first->stop() == 0 && dlclose(first->library) == 0);
    use(second);
    REQUIRE(second->stop() == 0 && second->free(memset(block, 1, 100)) == 0);
    REQUIRE(second->stop() != 0 && dlclose(second->library) == 0);
    pthread_barrier_wait(&unloaded);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void free_late(void)
{
    if (runtimes[0].free(memset(late_block, 1, 100)) == 0)
        puts("all as expected");
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3 && atexit(free_late) == 0);
    pthread_barrier_init(&used, NULL, THREADS + 1);
    pthread_barrier_init(&unloaded, NULL, THREADS + 1);
    for (int round = 0; round < 20; round++)
        run_round(argv + 1, round % 2);
    load(&runtimes[0], argv[1]);
    REQUIRE((late_block = runtimes[0].alloc(100)) && runtimes[0].stop() == 0);
    return 0;
}
