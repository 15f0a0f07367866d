/* Makes a component's own module look like one of ours, whatever its release and its slots. */
#ifndef MPOOL_LAYER_ADAPTER_H
#define MPOOL_LAYER_ADAPTER_H

#include <mpool/component.h>

/* `*bypassed` is the inner module whose cache hits may skip it, or NULL. Failure ends `theirs`. */
mpool_status_t mpool_adapter_wrap(mpool_module_t *theirs, mpool_module_t **module,
                                  mpool_module_t **bypassed);

#endif
