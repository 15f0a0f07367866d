/* What the report, the leak report and the summary print when pools close, and at exit. */
#ifndef MPOOL_BASE_REPORT_H
#define MPOOL_BASE_REPORT_H

#include "param/params.h"
#include "pool/pool.h"

extern const mpool_option_t mpool_report_params[];

/* Its settings outlast mpool_finalize(). A forked child reports nothing. */
void mpool_report_enable(const mpool_params_t *params);
void mpool_report_disable(void);
bool mpool_report_was_enabled(void);

void mpool_report_pool(mpool_t *pool);
void mpool_report_at_exit(void);

/* The peaks of the pools that have closed, and of those that are open. */
typedef struct {
    uint64_t in_use, reserved, spilled;
} mpool_peaks_t;
mpool_peaks_t mpool_report_peaks(void);

/* NULL if none is wanted or it was claimed already; "" for a table; otherwise a file for JSON. */
const char *mpool_report_claim_summary(void);

#endif
