/*
 * The host allocators. Each is called through a pointer into its shared library, which the
 * driver preloads, so that no peer is needed to build this.
 */
#ifndef MPOOL_BENCH_CONTENDERS_H
#define MPOOL_BENCH_CONTENDERS_H

#include "measure.h"

#include <dlfcn.h>
#include <mpool/mpool.h>

#define ALIGN 64
#define JEMALLOC_ALIGN_64 6 /* MALLOCX_LG_ALIGN(6) */

#define CONTENDERS(X) X(mpool) X(glibc) X(tcmalloc) X(mimalloc) X(jemalloc) X(umf) X(memkind)

#define ENUMERATE(name) USE_##name,
typedef enum {
    CONTENDERS(ENUMERATE) CONTENDER_COUNT
} contender_t;

typedef void (*function_t)(void);

static function_t alloc_function, free_function;
static void *handle;

static function_t symbol(const char *name)
{
    function_t function = (function_t)dlsym(RTLD_DEFAULT, name);
    require(function != NULL, name);
    return function;
}

#define CALL(function, result, ...) ((result(*)(__VA_ARGS__))(function))

static void open_umf(void)
{
    void *params = NULL;
    void *provider = NULL;
    CALL(symbol("umfOsMemoryProviderParamsCreate"), int, void **)(&params);
    void *provider_ops = CALL(symbol("umfOsMemoryProviderOps"), void *, void)();
    CALL(symbol("umfMemoryProviderCreate"), int, void *, void *, void **)
    (provider_ops, params, &provider);
    void *pool_ops = CALL(symbol("umfScalablePoolOps"), void *, void)();
    CALL(symbol("umfPoolCreate"), int, void *, void *, void *, unsigned, void **)
    (pool_ops, provider, NULL, 0, &handle);
}

/* A kind's variable, such as MEMKIND_HBW, or a directory for a PMEM kind. */
static void open_memkind(const char *kind)
{
    if (strchr(kind, '/'))
        CALL(symbol("memkind_create_pmem"), int, const char *, size_t, void **)(kind, 0, &handle);
    else
        handle = *(void **)symbol(kind);
}

#define NAME_OF(name) #name,

static contender_t open_contender(const char *name, const char *argument)
{
    contender_t contender = index_of(name, (const char *[]){CONTENDERS(NAME_OF) NULL});
    static const char *const functions[][2] = {
        [USE_mpool] = {"mpool_alloc", "mpool_free"},
        [USE_glibc] = {"memalign", "free"},
        [USE_tcmalloc] = {"tc_memalign", "tc_free"},
        [USE_mimalloc] = {"mi_malloc_aligned", "mi_free"},
        [USE_jemalloc] = {"mallocx", "free"},
        [USE_umf] = {"umfPoolAlignedMalloc", "umfPoolFree"},
        [USE_memkind] = {"memkind_posix_memalign", "memkind_free"}};
    alloc_function = symbol(functions[contender][0]);
    free_function = symbol(functions[contender][1]);
    if (contender == USE_mpool &&
        (mpool_init() != MPOOL_OK || mpool_lookup(argument, (mpool_t **)&handle) != MPOOL_OK))
        require(0, mpool_last_error());
    if (contender == USE_umf)
        open_umf();
    if (contender == USE_memkind)
        open_memkind(argument);
    require(handle || (contender != USE_umf && contender != USE_memkind), "making the pool");
    return contender;
}

ALWAYS_INLINE void *contender_alloc(contender_t contender, size_t size)
{
    void *block = NULL;
    if (contender == USE_mpool)
        block =
            CALL(alloc_function, void *, void *, size_t, size_t, unsigned)(handle, size, ALIGN, 0);
    else if (contender == USE_tcmalloc || contender == USE_glibc)
        block = CALL(alloc_function, void *, size_t, size_t)(ALIGN, size);
    else if (contender == USE_mimalloc)
        block = CALL(alloc_function, void *, size_t, size_t)(size, ALIGN);
    else if (contender == USE_jemalloc)
        block = CALL(alloc_function, void *, size_t, int)(size, JEMALLOC_ALIGN_64);
    else if (contender == USE_umf)
        block = CALL(alloc_function, void *, void *, size_t, size_t)(handle, size, ALIGN);
    else
        CALL(alloc_function, int, void *, void **, size_t, size_t)(handle, &block, ALIGN, size);
    require(block != NULL, "out of memory");
    return block;
}

ALWAYS_INLINE void contender_free(contender_t contender, void *block)
{
    if (contender == USE_mpool || contender == USE_umf)
        CALL(free_function, int, void *, void *)(handle, block);
    else if (contender == USE_memkind)
        CALL(free_function, void, void *, void *)(handle, block);
    else
        CALL(free_function, void, void *)(block);
}

#endif
