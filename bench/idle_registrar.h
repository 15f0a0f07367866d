/* A registrar that does nothing, so that only the cache is timed. */
#ifndef MPOOL_BENCH_IDLE_REGISTRAR_H
#define MPOOL_BENCH_IDLE_REGISTRAR_H

#include <mpool/rcache.h>

static mpool_status_t idle_pin(void *arg, void *base, size_t size, unsigned access, void **key)
{
    (void)arg, (void)size, (void)access;
    *key = base;
    return MPOOL_OK;
}

static void idle_unpin(void *arg, void *base, size_t size, void *key)
{
    (void)arg, (void)base, (void)size, (void)key;
}

static const mpool_registrar_t idle_registrar = {sizeof idle_registrar, idle_pin, idle_unpin, NULL};

#endif
