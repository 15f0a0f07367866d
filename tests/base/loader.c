/*
 * A library's constructor uses mpool, while the program's main thread makes mpool load something.
 * Usage: loader LIBRARY HINTS. Built with -DLIBRARY, this is that library.
 */
#include "../support/require.h"

#include <dlfcn.h>
#include <mpool/mpool.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

extern sem_t in_constructor;
extern const char *hints;
void use_mpool(void);

#ifdef LIBRARY
__attribute__((constructor)) static void construct(void)
{
    sem_post(&in_constructor);
    usleep(200000);
    use_mpool();
}
#else
sem_t in_constructor;
const char *hints;

void use_mpool(void)
{
    mpool_t *pool = NULL;
    REQUIRE(mpool_init() == MPOOL_OK && mpool_lookup(hints, &pool) == MPOOL_OK);
}

static void *load(void *path)
{
    REQUIRE(dlopen(path, RTLD_NOW));
    return NULL;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    hints = argv[2];
    pthread_t thread;
    REQUIRE(sem_init(&in_constructor, 0, 0) == 0 &&
            pthread_create(&thread, NULL, load, argv[1]) == 0);
    sem_wait(&in_constructor);
    use_mpool();
    pthread_join(thread, NULL);
    puts("both finished");
    return 0;
}
#endif
