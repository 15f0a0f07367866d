/* Segments backed by nameless files in a directory, usually on a DAX file system. */
#ifndef MPOOL_MEMKIND_PMEM_H
#define MPOOL_MEMKIND_PMEM_H

#include <mpool/heap.h>

mpool_status_t mpool_pmem_check(const char *directory);
mpool_status_t mpool_pmem_source(const char *directory, bool shareable, mpool_source_t *source);

#endif
