/* A peer's remote key. In a build without UCX, no heap has keys, and each call declines. */
#ifndef MPOOL_SYMHEAP_KEYS_H
#define MPOOL_SYMHEAP_KEYS_H

#include <mpool/symheap.h>

mpool_status_t mpool_ucx_key_unpack(void *endpoint, const void *packed, void **key);
mpool_status_t mpool_ucx_key_pointer(void *key, uint64_t address, void **direct);
void mpool_ucx_key_destroy(void *key);

#endif
