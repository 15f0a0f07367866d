/* A host's guests take turns, so that one doesn't clear the mark of a block as another sets it. */
#include "pool/nesting.h"

#include "pool/handles.h"
#include "util/turn.h"

/* A host with a guest stays, so from here on its module may be called. */
static mpool_status_t count_guest(mpool_t *host)
{
    mpool_lock(MPOOL_LOCK_POOLS);
    mpool_status_t status = mpool_pool_check(host, true);
    if (status == MPOOL_OK && !host->module->lend)
        status = MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                            "the range is in a %s pool, which can't lend a block to another pool",
                            host->component);
    if (status == MPOOL_OK)
        host->guests++;
    mpool_unlock(MPOOL_LOCK_POOLS);
    return status;
}

static mpool_status_t borrow(mpool_t *pool, mpool_t *host, const mpool_options_t *options)
{
    void *block = NULL;
    mpool_turn_t turn;
    mpool_turn_begin(&turn, (uintptr_t)host);
    mpool_status_t status =
        host->module->lend(host->module, options->base, options->size, true, &block);
    mpool_lock(MPOOL_LOCK_POOLS);
    if (status == MPOOL_OK) {
        pool->host = host;
        pool->host_block = block;
    } else {
        host->guests--;
    }
    mpool_unlock(MPOOL_LOCK_POOLS);
    mpool_turn_end(&turn);
    return status;
}

mpool_status_t mpool_nesting_attach(mpool_t *pool, mpool_request_t *request)
{
    mpool_options_t *options = &request->options;
    mpool_t *host = options->base ? mpool_find(options->base) : NULL;
    if (!host)
        return MPOOL_OK;
    mpool_status_t status = count_guest(host);
    if (status != MPOOL_OK || (status = borrow(pool, host, options)) != MPOOL_OK)
        return status;
    pool->traits = host->traits;
    request->range_capabilities = host->capabilities;
    if (!options->copy && !options->zero) {
        options->copy = host->module->copy;
        options->zero = host->module->zero;
        options->arg = host->module;
    }
    return MPOOL_OK;
}

void mpool_nesting_detach(mpool_t *pool)
{
    mpool_t *host = pool->host;
    if (!host)
        return;
    mpool_turn_t turn;
    mpool_turn_begin(&turn, (uintptr_t)host);
    mpool_lock(MPOOL_LOCK_POOLS);
    bool is_last = host->guests == 1 || !mpool_handle_shares_block(pool);
    pool->host = NULL;
    mpool_unlock(MPOOL_LOCK_POOLS);
    void *unused = NULL;
    if (is_last)
        host->module->lend(host->module, pool->host_block, 1, false, &unused);
    host->guests--;
    mpool_turn_end(&turn);
}
