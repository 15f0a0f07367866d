#include "rcache/registrar.h"

#include "util/error.h"
#include "util/number.h"
#include "util/sized.h"
#include "util/wait.h"

mpool_status_t mpool_registrar_read(mpool_registrar_t *ours, const mpool_registrar_t *theirs)
{
    mpool_status_t status =
        mpool_sized_read(ours, sizeof *ours, theirs, MPOOL_SIZE_THROUGH(mpool_registrar_t, arg),
                         "mpool_registrar_t");
    if (status == MPOOL_OK && (!ours->pin || !ours->unpin))
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "a registrar needs both `pin` and `unpin`");
    return status;
}

mpool_status_t mpool_registrar_pin(const mpool_registrar_t *registrar, void *base, size_t size,
                                   unsigned access, void **key)
{
    mpool_error_clear();
    mpool_callout_t callout;
    mpool_callout_begin(&callout, NULL, 0);
    mpool_status_t status = registrar->pin(registrar->arg, base, size, access, key);
    mpool_callout_end(&callout);
    if (mpool_error_adopt(status, "the registrar") != MPOOL_OK)
        mpool_set_error(status, "can't pin %s at %p: %s%s", mpool_format_size(size).text, base,
                        mpool_last_error(),
                        status == MPOOL_ERR_NO_MEMORY ? "; see `ulimit -l`" : "");
    return status;
}

void mpool_registrar_unpin(const mpool_registrar_t *registrar, void *base, size_t size, void *key)
{
    mpool_callout_t callout;
    mpool_callout_begin(&callout, NULL, 0);
    registrar->unpin(registrar->arg, base, size, key);
    mpool_callout_end(&callout);
}
