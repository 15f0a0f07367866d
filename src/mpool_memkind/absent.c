/* Stands in for source.c in a build without libmemkind. */
#include "mpool_memkind/source.h"

mpool_status_t mpool_memkind_check(const mpool_kind_t *kind, mpool_pages_t pages)
{
    (void)kind, (void)pages;
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                      "mpool was built without libmemkind; rebuild it --with-memkind");
}

mpool_status_t mpool_memkind_source(const mpool_request_t *request, const mpool_kind_t *kind,
                                    mpool_pages_t pages, mpool_source_t *source)
{
    (void)request, (void)source;
    return mpool_memkind_check(kind, pages);
}
