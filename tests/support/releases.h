/* Every way in which memory leaves a process, and one check of a real registration against each. */
#ifndef MPOOL_TESTS_RELEASES_H
#define MPOOL_TESTS_RELEASES_H

#include "harness.h"

#include <mpool/rcache.h>

#define BUFFER (64 * KIB)

/* Moves data through the key; true if it met the pages that are at `buffer` now. */
typedef bool (*transfer_fn)(char *buffer, void *key);

/* A case is one kind of release under one monitor. */
int release_case_count(void);
const char *release_case_label(int index);
void check_release_case(int index, const mpool_registrar_t *registrar, transfer_fn transfer);

char *map_pages(void *at, size_t size);

/* Skips where the monitor that the hints name can't run. */
mpool_rcache_t *new_cache(const char *hints, const mpool_registrar_t *registrar);
mpool_rcache_stats_t cache_stats(mpool_rcache_t *cache);

#endif
