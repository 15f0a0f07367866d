/* shmem_malloc and shmem_free of 16 B to 4 KiB; it knows nothing of mpool. Usage: shmem_alloc LIVE
 */
#include "measure.h"

#include <shmem.h>

static void **blocks;
static size_t live;
static uint64_t seed = 1;

static void churn(void *unused, size_t steps)
{
    (void)unused;
    for (size_t i = 0; i < steps; i++) {
        void **block = &blocks[next_random(&seed) % live];
        shmem_free(*block);
        *block = shmem_malloc(16 * log_uniform(&seed, 1, 256));
        require(*block != NULL, "the heap is full");
    }
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: shmem_alloc LIVE");
    live = strtoul(argv[1], NULL, 10);
    blocks = calloc(live, sizeof *blocks);
    shmem_init();
    for (size_t i = 0; i < live; i++)
        blocks[i] = shmem_malloc(16 * log_uniform(&seed, 1, 256));
    double ns = median_ns(churn, NULL, 2000);
    if (shmem_my_pe() == 0)
        printf("ns %.0f\n", ns);
    shmem_finalize();
    return 0;
}
