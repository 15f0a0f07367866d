/* Calls into the user's registrar. */
#ifndef MPOOL_RCACHE_REGISTRAR_H
#define MPOOL_RCACHE_REGISTRAR_H

#include <mpool/rcache.h>

/* Copies a caller's registrar, and checks it. */
mpool_status_t mpool_registrar_read(mpool_registrar_t *ours, const mpool_registrar_t *theirs);

/* Calls `pin`, and words a failure that it didn't. */
mpool_status_t mpool_registrar_pin(const mpool_registrar_t *registrar, void *base, size_t size,
                                   unsigned access, void **key);
void mpool_registrar_unpin(const mpool_registrar_t *registrar, void *base, size_t size, void *key);

#endif
