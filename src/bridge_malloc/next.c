/* Finds the allocator behind the bridge, at its first use, which may come before any constructor.
 */
#include "bridge.h"

#include <dlfcn.h>
#include <errno.h>

/* A process has one thread until its first malloc. Old C libraries' dlsym calls calloc, and copes
 * with NULL. */
static bool find_next(void)
{
    static bool is_searching;
    if (is_searching)
        return false;
    is_searching = true;
#define NEXT(name) .name = __extension__(__typeof__(mpool_next.name)) dlsym(RTLD_NEXT, #name)
    mpool_next = (mpool_next_allocator_t){
        NEXT(malloc),         NEXT(calloc),        NEXT(realloc),  NEXT(free),
        NEXT(posix_memalign), NEXT(aligned_alloc), NEXT(memalign), NEXT(malloc_usable_size)};
    mpool_static_note_linked();
    return true;
}

static void *first_malloc(size_t size)
{
    return find_next() ? mpool_next.malloc(size) : NULL;
}

static void *first_calloc(size_t count, size_t size)
{
    return find_next() ? mpool_next.calloc(count, size) : NULL;
}

static void *first_realloc(void *block, size_t size)
{
    return find_next() ? mpool_next.realloc(block, size) : NULL;
}

static void first_free(void *block)
{
    if (find_next())
        mpool_next.free(block);
}

static int first_posix_memalign(void **block, size_t align, size_t size)
{
    return find_next() ? mpool_next.posix_memalign(block, align, size) : ENOMEM;
}

static void *first_aligned_alloc(size_t align, size_t size)
{
    return find_next() ? mpool_next.aligned_alloc(align, size) : NULL;
}

static void *first_memalign(size_t align, size_t size)
{
    return find_next() ? mpool_next.memalign(align, size) : NULL;
}

static size_t first_usable_size(void *block)
{
    return find_next() ? mpool_next.malloc_usable_size(block) : 0;
}

mpool_next_allocator_t mpool_next = {first_malloc,   first_calloc,         first_realloc,
                                     first_free,     first_posix_memalign, first_aligned_alloc,
                                     first_memalign, first_usable_size};
