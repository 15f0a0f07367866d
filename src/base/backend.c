#include "base/backend.h"

#include "base/select.h"
#include "util/error.h"
#include "util/log.h"
#include "util/sized.h"

#include <stdlib.h>

static mpool_status_t adopt_module(mpool_backend_t *backend, mpool_module_t *module)
{
    mpool_module_t ops;
    mpool_status_t status = mpool_sized_read(
        &ops, sizeof ops, module, MPOOL_SIZE_THROUGH(mpool_module_t, finalize), "mpool_module_t");
    if (status != MPOOL_OK)
        return status;
    ops.default_align = ops.default_align ? ops.default_align : MPOOL_DEFAULT_ALIGN;
    ops.capabilities = (ops.capabilities & ~MPOOL_CAN_ALLOC) | (ops.alloc ? MPOOL_CAN_ALLOC : 0);
    *backend = (mpool_backend_t){module, ops};
    if (!mpool_is_power_of_two(ops.default_align))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the module's default_align %zu is no power of two",
                          ops.default_align);
    return MPOOL_OK;
}

static mpool_status_t create(mpool_t *pool, mpool_request_t *request, const mpool_entry_t *entry,
                             mpool_backend_t *backend)
{
    if (backend == &pool->primary)
        pool->component = entry->component.name;
    mpool_module_t *module = NULL;
    request->pool = pool;
    mpool_error_clear();
    mpool_status_t status = entry->component.create(request, &module);
    return status == MPOOL_OK ? adopt_module(backend, module)
                              : mpool_error_adopt(status, entry->component.name);
}

static mpool_status_t create_dram(mpool_t *pool, const mpool_request_t *tuning,
                                  mpool_backend_t *backend)
{
    mpool_request_t *dram = NULL;
    const mpool_entry_t *entry = NULL;
    mpool_status_t status = mpool_select_dram(tuning, &dram, &entry);
    if (status == MPOOL_OK)
        status = create(pool, dram, entry, backend);
    free(dram);
    return status;
}

mpool_status_t mpool_backends_open(mpool_t *pool, mpool_request_t *request)
{
    const mpool_entry_t *entry = NULL;
    mpool_status_t status = mpool_select(request, &entry);
    if (status == MPOOL_ERR_UNAVAILABLE && mpool_may_fall_back(request)) {
        mpool_log(MPOOL_LOG_WARNING, "falling back to plain DRAM: %s", mpool_last_error());
        pool->is_fallback = true;
        return create_dram(pool, request, &pool->primary);
    }
    if (status == MPOOL_OK)
        status = create(pool, request, entry, &pool->primary);
    if (status == MPOOL_OK && mpool_may_fall_back(request) &&
        (pool->primary.ops.capabilities & MPOOL_CAN_CPU_ACCESS))
        status = create_dram(pool, NULL, &pool->fallback);
    return status;
}

static void close_backend(mpool_backend_t *backend)
{
    if (backend->module && backend->ops.finalize)
        backend->ops.finalize(backend->module);
    *backend = (mpool_backend_t){0};
}

void mpool_backends_close(mpool_t *pool)
{
    close_backend(&pool->fallback);
    close_backend(&pool->primary);
}
