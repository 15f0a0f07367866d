/* What `mpool_base_report` and `mpool_base_leak_report` print. */
#ifndef MPOOL_BASE_REPORT_H
#define MPOOL_BASE_REPORT_H

#include "pool/pool.h"

void mpool_report_enable(bool use);
void mpool_report_disable(void);

/* Call just before a pool stops being open, while its handle is busy. */
void mpool_report_pool(mpool_t *pool);

#endif
