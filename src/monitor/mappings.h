/* Finds the mapping that a range lies in, and remembers the last few so that a miss needn't ask. */
#ifndef MPOOL_MONITOR_MAPPINGS_H
#define MPOOL_MONITOR_MAPPINGS_H

#include "util/os.h"

/* All zeros is empty. No call takes a lock. */
typedef struct {
    _Atomic uint64_t ranges[16];
    atomic_uint next;
} mpool_known_t;

bool mpool_known_find(mpool_known_t *known, const void *base, size_t size, mpool_mappings_t *found);
void mpool_known_add(mpool_known_t *known, const mpool_mappings_t *mappings);
void mpool_known_forget(mpool_known_t *known, const void *base, size_t size);

/* The mappings at a range's two ends, in constant time. False if the kernel has no such query. */
bool mpool_mappings_query(const void *base, size_t size, mpool_mappings_t *found);

/* Whether the process can spare one more of its vm.max_map_count. */
bool mpool_mappings_may_add(void);

#endif
