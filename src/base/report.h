/* What `mpool_base_report` and `mpool_base_leak_report` print. Under the runtime lock. */
#ifndef MPOOL_BASE_REPORT_H
#define MPOOL_BASE_REPORT_H

#include "base/pool.h"

void mpool_report_enable(bool use, bool leaks);

/* Call just before a pool stops being open. */
void mpool_report_pool(mpool_t *pool);

#endif
