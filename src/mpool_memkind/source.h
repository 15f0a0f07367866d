/* Segments of one of libmemkind's static kinds. */
#ifndef MPOOL_MEMKIND_SOURCE_H
#define MPOOL_MEMKIND_SOURCE_H

#include "mpool_memkind/kinds.h"

/* Loads libmemkind, and asks it whether the kind can be had here. */
mpool_status_t mpool_memkind_check(const mpool_kind_t *kind, mpool_pages_t pages);

mpool_status_t mpool_memkind_source(const mpool_request_t *request, const mpool_kind_t *kind,
                                    mpool_pages_t pages, mpool_source_t *source);

#endif
