#include "ledger.h"

#include "harness.h"

static mpool_status_t pin(void *arg, void *base, size_t size, unsigned access, void **key)
{
    (void)access;
    ledger_t *ledger = arg;
    if (ledger->meanwhile)
        ledger->meanwhile();
    if ((uintptr_t)ledger->unpinnable - (uintptr_t)base < size)
        return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "that page can't be pinned");
    if (ledger->byte_limit && ledger->bytes + size > ledger->byte_limit)
        return MPOOL_ERR_NO_MEMORY;
    size_t serial = ++ledger->pins;
    ledger->bytes += size;
    ledger->live[serial % COUNT_OF(ledger->live)] = true;
    *key = (void *)serial;
    return MPOOL_OK;
}

static void unpin(void *arg, void *base, size_t size, void *key)
{
    (void)base;
    ledger_t *ledger = arg;
    if (ledger->meanwhile)
        ledger->meanwhile();
    REQUIRE(atomic_exchange(&ledger->live[(uintptr_t)key % COUNT_OF(ledger->live)], false));
    ledger->bytes -= size;
    ledger->unpins++;
}

mpool_registrar_t ledger_registrar(ledger_t *ledger)
{
    return (mpool_registrar_t){sizeof(mpool_registrar_t), pin, unpin, ledger};
}
