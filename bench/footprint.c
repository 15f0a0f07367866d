/* Start-up time, and the reserve on the mix with 10,000 live blocks. Usage: footprint HINTS */
#include "measure.h"

#include <mpool/mpool.h>

#define LIVE 10000
#define STEPS 1000000

int main(int argc, char **argv)
{
    require(argc == 2, "usage: footprint HINTS");
    mpool_t *pool = NULL;
    double start = now_ns();
    if (mpool_init() != MPOOL_OK || mpool_lookup(argv[1], &pool) != MPOOL_OK)
        require(0, mpool_last_error());
    mpool_free(pool, mpool_alloc(pool, 64, 0, 0));
    printf("start_us %.1f\n", (now_ns() - start) / 1000);

    static char *blocks[LIVE];
    static uint32_t sizes[LIVE];
    double resident = process_bytes("VmRSS:");
    double asked = 0;
    double most_asked = 0;
    uint64_t seed = 1;
    for (size_t step = 0; step < LIVE + STEPS; step++) {
        size_t at = step < LIVE ? step : next_random(&seed) % LIVE;
        mpool_free(pool, blocks[at]);
        asked -= sizes[at];
        sizes[at] = log_uniform(&seed, 64, 1 << 20);
        blocks[at] = mpool_alloc(pool, sizes[at], 64, 0);
        require(blocks[at] != NULL, "out of memory");
        asked += sizes[at];
        most_asked = fmax(most_asked, asked);
    }
    for (size_t at = 0; at < LIVE; at++)
        memset(blocks[at], 1, sizes[at]);
    printf("touched_mib %.1f\n", (process_bytes("VmRSS:") - resident) / 0x1p20);
    for (size_t at = 0; at < LIVE; at++)
        mpool_free(pool, blocks[at]);
    mpool_stats_t stats = {.struct_size = sizeof stats};
    mpool_get_stats(pool, &stats);
    printf("reserve_ratio %.3f\n", (double)stats.peak_reserved / most_asked);
    printf("empty_mib %.1f\n", (double)stats.reserved / 0x1p20);
    mpool_trim(pool);
    printf("trimmed_mib %.1f\n", (process_bytes("VmRSS:") - resident) / 0x1p20);
    return 0;
}
