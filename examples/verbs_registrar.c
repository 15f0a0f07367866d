#include "verbs_registrar.h"

#include <errno.h>
#include <string.h>

/* Verbs wants local write along with either kind of remote change. */
static unsigned verbs_access(unsigned access)
{
    unsigned flags = access & MPOOL_ACCESS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0;
    if (access & MPOOL_ACCESS_REMOTE_READ)
        flags |= IBV_ACCESS_REMOTE_READ;
    if (access & MPOOL_ACCESS_REMOTE_WRITE)
        flags |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
    if (access & MPOOL_ACCESS_REMOTE_ATOMIC)
        flags |= IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE;
    return flags;
}

static mpool_status_t pin(void *domain, void *base, size_t size, unsigned access, void **key)
{
    *key = ibv_reg_mr(domain, base, size, verbs_access(access));
    if (*key)
        return MPOOL_OK;
    mpool_status_t status = errno == ENOMEM ? MPOOL_ERR_NO_MEMORY : MPOOL_ERR_SYSTEM;
    return MPOOL_FAIL(status, "ibv_reg_mr: %s", strerror(errno));
}

static void unpin(void *domain, void *base, size_t size, void *key)
{
    (void)domain, (void)base, (void)size;
    ibv_dereg_mr(key);
}

mpool_registrar_t verbs_registrar(struct ibv_pd *domain)
{
    return (mpool_registrar_t){sizeof(mpool_registrar_t), pin, unpin, domain};
}
