/* A registrar of io_uring fixed buffers. A key is the buffer's slot. */
#ifndef URING_REGISTRAR_H
#define URING_REGISTRAR_H

#include <liburing.h>
#include <mpool/rcache.h>
#include <pthread.h>

#define URING_SLOTS 1024

typedef struct {
    struct io_uring ring;
    pthread_mutex_t lock;
    unsigned vacant[URING_SLOTS];
    unsigned vacant_count;
} uring_t;

mpool_status_t uring_open(uring_t *uring, mpool_registrar_t *registrar);

/* Writes to the start of a file through a registration; returns the bytes written, or -errno. */
int uring_write(uring_t *uring, int file, const void *data, unsigned size, void *key);

#endif
