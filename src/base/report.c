#include "base/report.h"

#include "audit/leaks.h"
#include "base/audit.h"
#include "base/runtime.h"
#include "util/log.h"
#include "util/number.h"
#include "util/text.h"

#include <inttypes.h>

static atomic_bool reporting_use, reporting_leaks;

void mpool_report_enable(bool use, bool leaks)
{
    reporting_use = use;
    reporting_leaks = leaks;
}

static void report_use(mpool_t *pool)
{
    mpool_stats_t stats = mpool_pool_stats(pool);
    char fallback[64] = "";
    if (stats.fallback || pool->is_fallback || pool->warned_full)
        mpool_text_append(fallback, sizeof fallback, ", fell back to DRAM (%s now)",
                          mpool_format_size(stats.fallback).text);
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
    if (pool->state != MPOOL_POOL_OPEN)
        return;
    if (reporting_use)
        report_use(pool);
    if (reporting_leaks && pool->audit)
        mpool_leaks_print(&pool->audit->ledger, pool->component, pool->hints, pool->audit->frames);
}

/* For a program that exits without the last mpool_finalize(). */
__attribute__((destructor)) static void report_at_exit(void)
{
    mpool_trace_close();
    if (!reporting_use && !reporting_leaks)
        return;
    mpool_runtime_lock();
    mpool_pools_each(mpool_report_pool);
    mpool_report_enable(false, false);
    mpool_runtime_unlock();
}
