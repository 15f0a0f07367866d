/* Ranks find their order by halving, with sums alone, so none ever holds a figure of another. */
#include "base/summary.h"

#include "base/footprint.h"
#include "base/report.h"
#include "util/error.h"
#include "util/launcher.h"
#include "util/log.h"

#include <limits.h>
#include <mpool/info.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define CELLS ((size_t)MPOOL_FIGURES * MPOOL_ORDERS)
#define BYTE_BITS 52
#define RANK_BITS 31

/* A process this small, with a larger child, is a script round the program that matters. */
#define LARGEST_WRAPPER (32 * MPOOL_MIB)

typedef struct {
    int rank, ranks;
    mpool_sum_fn sum;
    void *arg;
} job_t;

/* For each cell, the largest number that at most `below` of the ranks' own are less than. */
static mpool_status_t select_in_order(const job_t *job, const uint64_t own[CELLS],
                                      const uint64_t below[CELLS], int bits, uint64_t *found)
{
    for (uint64_t bit = UINT64_C(1) << (bits - 1); bit; bit >>= 1) {
        uint64_t counts[CELLS];
        for (size_t cell = 0; cell < CELLS; cell++)
            counts[cell] = own[cell] < (found[cell] | bit);
        mpool_status_t status = job->sum(job->arg, counts, CELLS);
        if (status != MPOOL_OK)
            return status;
        for (size_t cell = 0; cell < CELLS; cell++)
            found[cell] |= counts[cell] <= below[cell] ? bit : 0;
    }
    return MPOOL_OK;
}

static mpool_status_t gather(const job_t *job, mpool_summary_t *summary)
{
    const mpool_footprint_t *footprint = mpool_footprint_take();
    mpool_peaks_t peaks = mpool_report_peaks();
    const uint64_t figures[MPOOL_FIGURES] = {
        footprint->resident, footprint->private_bytes, footprint->served, footprint->huge,
        peaks.in_use,        peaks.reserved,           peaks.spilled};
    uint64_t own[CELLS];
    uint64_t below[CELLS];
    uint64_t bytes[CELLS] = {0};
    uint64_t ranks[CELLS] = {0};
    for (size_t cell = 0; cell < CELLS; cell++) {
        own[cell] = figures[cell / MPOOL_ORDERS];
        below[cell] = (uint64_t)(job->ranks - 1) * (cell % MPOOL_ORDERS) / 2;
    }
    mpool_status_t status = select_in_order(job, own, below, BYTE_BITS, bytes);
    for (size_t cell = 0; cell < CELLS; cell++) {
        own[cell] = own[cell] == bytes[cell] ? (uint64_t)job->rank : UINT64_MAX;
        below[cell] = 0;
    }
    if (status != MPOOL_OK ||
        (status = select_in_order(job, own, below, RANK_BITS, ranks)) != MPOOL_OK)
        return status;
    memcpy(summary->bytes, bytes, sizeof bytes);
    memcpy(summary->rank, ranks, sizeof ranks);
    memcpy(summary->sums.bytes, figures, sizeof figures);
    for (size_t cell = 0; cell < CELLS; cell++) {
        if (ranks[cell] == (uint64_t)job->rank)
            gethostname(summary->sums.host[cell / MPOOL_ORDERS][cell % MPOOL_ORDERS],
                        HOST_NAME_MAX + 1);
    }
    return job->sum(job->arg, (uint64_t *)&summary->sums, sizeof summary->sums / sizeof(uint64_t));
}

static mpool_status_t summarize(const job_t *job, const char *path)
{
    mpool_summary_t summary = {.ranks = job->ranks};
    mpool_status_t status = mpool_error_adopt(gather(job, &summary), "the runtime's sum");
    if (status == MPOOL_OK && job->rank == 0)
        status = mpool_summary_write(&summary, path);
    if (status != MPOOL_OK)
        mpool_log(MPOOL_LOG_WARNING, "the summary failed: %s", mpool_last_error());
    return status;
}

mpool_status_t mpool_summarize(int rank, int ranks, mpool_sum_fn sum, void *arg)
{
    if (!sum || rank < 0 || rank >= ranks)
        return MPOOL_FAIL(MPOOL_ERR_INVALID,
                          "mpool_summarize needs a rank below `ranks`, and `sum`");
    const char *path = mpool_report_claim_summary();
    return path ? summarize(&(job_t){rank, ranks, sum, arg}, path) : MPOOL_OK;
}

static mpool_status_t sum_of_one(void *arg, uint64_t *values,
                                 size_t count) // NOLINT(readability-non-const-parameter)
{
    (void)arg, (void)values, (void)count;
    return MPOOL_OK;
}

static bool is_wrapper(void)
{
    struct rusage children;
    uint64_t own = mpool_process_bytes("VmHWM:");
    return own < LARGEST_WRAPPER && getrusage(RUSAGE_CHILDREN, &children) == 0 &&
           (uint64_t)children.ru_maxrss * MPOOL_KIB > own;
}

void mpool_summarize_alone(void)
{
    const char *path = mpool_report_claim_summary();
    if (!path || (mpool_launcher_ran_ancestor() && !mpool_launcher_ran_this()) || is_wrapper())
        return;
    char own_path[PATH_MAX + 16];
    long rank = mpool_launcher_rank();
    snprintf(own_path, sizeof own_path, "%s.%ld", path, rank);
    summarize(&(job_t){0, 1, sum_of_one, NULL}, *path && rank > 0 ? own_path : path);
}
