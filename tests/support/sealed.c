#include "sealed.h"

#include "harness.h"

#include <fcntl.h>
#include <mpool/heap.h>
#include <mpool/shadow.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define WINDOW (8 * GIB)

bool sealed_engine_is_broken;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mpool_shadow_t *offsets;
static char *sealed, *view;

void *sealed_view(const void *address)
{
    return view + ((const char *)address - sealed);
}

static mpool_status_t map(void *arg, mpool_segment_t *segment)
{
    (void)arg;
    uint64_t offset = 0;
    pthread_mutex_lock(&lock);
    mpool_status_t status = mpool_shadow_alloc(offsets, segment->size, PAGE_BYTES, &offset);
    pthread_mutex_unlock(&lock);
    segment->base = sealed + offset;
    return status;
}

static void unmap(void *arg, const mpool_segment_t *segment)
{
    (void)arg;
    madvise(sealed_view(segment->base), segment->size, MADV_REMOVE);
    pthread_mutex_lock(&lock);
    OK(mpool_shadow_free(offsets, (uint64_t)((char *)segment->base - sealed)));
    pthread_mutex_unlock(&lock);
}

static mpool_status_t copy(void *arg, void *to, const void *from, size_t size)
{
    (void)arg;
    if (sealed_engine_is_broken)
        return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "the copy engine is broken");
    memcpy(sealed_view(to), sealed_view(from), size);
    return MPOOL_OK;
}

static mpool_status_t zero(void *arg, void *block, size_t size)
{
    (void)arg;
    if (sealed_engine_is_broken)
        return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "the copy engine is broken");
    memset(sealed_view(block), 0, size);
    return MPOOL_OK;
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    if (!offsets) {
        int file = memfd_create("sealed", 0);
        REQUIRE(file >= 0 && ftruncate(file, WINDOW) == 0);
        sealed = mmap(NULL, WINDOW, PROT_NONE, MAP_SHARED, file, 0);
        view = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        REQUIRE(sealed != MAP_FAILED && view != MAP_FAILED);
        close(file);
        OK(mpool_shadow_create(WINDOW, &offsets));
    }
    mpool_source_t source = {
        .struct_size = sizeof source, .map = map, .unmap = unmap, .copy = copy, .zero = zero};
    return mpool_heap_create(request, &source, module);
}

static const mpool_option_t hints[] = {MPOOL_HEAP_HINTS, {0}};

const mpool_component_t sealed_component = {MPOOL_COMPONENT("sealed", "PROT_NONE memory", -10),
                                            .hints = hints, .create = create};
