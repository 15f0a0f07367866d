#include "base/report.h"

#include "layer/audit/audit.h"
#include "layer/tiers.h"
#include "pool/handles.h"
#include "util/log.h"
#include "util/number.h"
#include "util/text.h"
#include "util/wait.h"

#include <inttypes.h>

static atomic_bool enabled, reporting_use;

void mpool_report_enable(bool use)
{
    reporting_use = use;
    enabled = true;
}

void mpool_report_disable(void)
{
    enabled = false;
}

static void report_use(mpool_t *pool)
{
    mpool_stats_t stats = mpool_module_stats(pool->module);
    const char *second_tier = mpool_tiers_fallen_to(pool->module);
    char fallback[160] = "";
    if (second_tier || stats.peak_fallback)
        mpool_text_append(fallback, sizeof fallback, ", fell back to %s (%s now, %s at most)",
                          second_tier ? second_tier : "other nodes",
                          mpool_format_size(stats.fallback).text,
                          mpool_format_size(stats.peak_fallback).text);
    mpool_log(MPOOL_LOG_REPORT,
              "%s pool '%.200s': %" PRIu64 " allocations, peak %s in use and %s reserved, %" PRIu64
              " blocks (%s) still live, %" PRIu64 " calls to the source%s",
              pool->component, pool->hints, stats.allocations, mpool_format_size(stats.peak).text,
              mpool_format_size(stats.peak_reserved).text, stats.live_blocks,
              mpool_format_size(stats.in_use).text, stats.source_maps + stats.source_unmaps,
              fallback);
}

void mpool_report_pool(mpool_t *pool)
{
    if (!enabled || pool->state != MPOOL_POOL_OPEN)
        return;
    if (reporting_use)
        report_use(pool);
    mpool_audit_report_leaks(pool);
}

/* For a program that exits without the last mpool_finalize(). */
__attribute__((destructor)) static void report_at_exit(void)
{
    MPOOL_DEFER_CANCELLATION;
    mpool_audit_close_trace();
    if (enabled && (reporting_use || mpool_audit_reports_leaks()))
        mpool_handles_each(false, mpool_report_pool);
    enabled = false;
}
