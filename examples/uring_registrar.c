#include "uring_registrar.h"

#include <string.h>

static int set_slot(uring_t *uring, unsigned slot, void *base, size_t size)
{
    __u64 tag = 0;
    return io_uring_register_buffers_update_tag(&uring->ring, slot, &(struct iovec){base, size},
                                                &tag, 1);
}

static mpool_status_t pin(void *arg, void *base, size_t size, unsigned access, void **key)
{
    (void)access; /* a fixed buffer is always writable */
    uring_t *uring = arg;
    int result = -ENOMEM;
    pthread_mutex_lock(&uring->lock);
    if (uring->vacant_count)
        result = set_slot(uring, uring->vacant[uring->vacant_count - 1], base, size);
    if (result >= 0)
        *key = (void *)(uintptr_t)uring->vacant[--uring->vacant_count];
    pthread_mutex_unlock(&uring->lock);
    /* "No memory" makes the cache evict and try again, which also frees slots. */
    if (result < 0)
        return MPOOL_FAIL(result == -ENOMEM ? MPOOL_ERR_NO_MEMORY : MPOOL_ERR_SYSTEM,
                          "io_uring: %s", strerror(-result));
    return MPOOL_OK;
}

static void unpin(void *arg, void *base, size_t size, void *key)
{
    (void)base, (void)size;
    uring_t *uring = arg;
    pthread_mutex_lock(&uring->lock);
    set_slot(uring, (unsigned)(uintptr_t)key, NULL, 0);
    uring->vacant[uring->vacant_count++] = (unsigned)(uintptr_t)key;
    pthread_mutex_unlock(&uring->lock);
}

mpool_status_t uring_open(uring_t *uring, mpool_registrar_t *registrar)
{
    int result = io_uring_queue_init(4, &uring->ring, 0);
    if (result == 0 && (result = io_uring_register_buffers_sparse(&uring->ring, URING_SLOTS)) < 0)
        io_uring_queue_exit(&uring->ring);
    if (result < 0)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "io_uring is unavailable: %s", strerror(-result));
    pthread_mutex_init(&uring->lock, NULL);
    for (uring->vacant_count = 0; uring->vacant_count < URING_SLOTS; uring->vacant_count++)
        uring->vacant[uring->vacant_count] = uring->vacant_count;
    *registrar = (mpool_registrar_t){sizeof *registrar, pin, unpin, uring};
    return MPOOL_OK;
}

int uring_write(uring_t *uring, int file, const void *data, unsigned size, void *key)
{
    struct io_uring_cqe *completion = NULL;
    pthread_mutex_lock(&uring->lock);
    io_uring_prep_write_fixed(io_uring_get_sqe(&uring->ring), file, data, size, 0,
                              (int)(uintptr_t)key);
    io_uring_submit(&uring->ring);
    int result = io_uring_wait_cqe(&uring->ring, &completion);
    if (result == 0) {
        result = completion->res;
        io_uring_cqe_seen(&uring->ring, completion);
    }
    pthread_mutex_unlock(&uring->lock);
    return result;
}
