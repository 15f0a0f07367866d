/* A runtime that a program loads with dlopen. It is linked with the shared or the static libmpool.
 */
#include <mpool/mpool.h>

#define EXPORTED __attribute__((visibility("default")))

static mpool_t *pool;

EXPORTED int runtime_start(void)
{
    return mpool_init() || mpool_create("size=64M", NULL, &pool);
}

EXPORTED void *runtime_alloc(size_t size)
{
    mpool_free(NULL, mpool_alloc(NULL, size, 0, 0));
    mpool_free(pool, &pool); /* fails, so that the thread has a message to free at its exit */
    return mpool_alloc(pool, size, 0, 0);
}

EXPORTED int runtime_free(void *block)
{
    return mpool_free(NULL, block);
}

EXPORTED int runtime_stop(void)
{
    return mpool_finalize();
}
