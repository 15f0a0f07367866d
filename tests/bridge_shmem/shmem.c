/* An OpenSHMEM program that knows nothing of mpool. Usage: shmem [MODE] */
#include "../support/require.h"

#include <shmem.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

/* Open MPI 4 lacks it; the bridge has it. */
__attribute__((weak)) void *
shmem_malloc_with_hints(size_t size, long hints); // NOLINT(readability-redundant-declaration)

/* The heap is 300 MiB, which is more than Open MPI's own default. */
static void follow_the_rules(int me)
{
    char *all = shmem_malloc(300 * MIB);
    REQUIRE(all && !shmem_malloc(1));
    shmem_char_p(all + 300 * MIB - 1, 5, !me);
    shmem_barrier_all();
    REQUIRE(all[300 * MIB - 1] == 5);
    memset(all, 1, 4096);
    shmem_free(all);

    if (me == 0) {
        REQUIRE(!shmem_malloc(0) && !shmem_calloc(0, 1));
        shmem_free(NULL);
    }
    long *zeroed = shmem_calloc(8, sizeof *zeroed);
    long *blocks[] = {shmem_align(MIB, 8), shmalloc(8), shmemalign(4096, 8),
                      shmem_malloc_with_hints(8, 1)};
    REQUIRE(zeroed[7] == 0 && (uintptr_t)blocks[0] % MIB == 0 && (uintptr_t)blocks[2] % 4096 == 0);
    for (int i = 0; i < 4; i++) {
        shmem_long_p(blocks[i], 10 * i + me, !me);
        REQUIRE(!shmem_realloc(blocks[i], 400 * MIB));
        blocks[i] = i % 2 ? shrealloc(blocks[i], 2 * MIB) : shmem_realloc(blocks[i], 2 * MIB);
        REQUIRE(blocks[i][0] == 10 * i + !me && shmem_long_g(blocks[i], !me) == 10 * i + me);
        shfree(blocks[i]);
    }
    shmem_free(blocks[0]);
}

__attribute__((weak)) void *shmemx_malloc_with_hint(size_t size, long hint);

static void use_the_corners(int me)
{
    shmem_init();
    shmem_finalize();
    char *aligned = shmem_align(8 * MIB, 100);
    REQUIRE(aligned && (uintptr_t)aligned % (8 * MIB) == 0);
    *aligned = (char)me;
    shmem_barrier_all();
    const char *theirs = shmem_ptr(aligned, !me);
    REQUIRE(theirs && *theirs == !me);
    shmem_free(shmemx_malloc_with_hint(8, 1 << 4));
    REQUIRE(shmemx_malloc_with_hint(8, 1) && shmemx_malloc_with_hint(20 * MIB, 1));
}

int main(int argc, char **argv)
{
    int provided = 0;
    if (argc > 1 && strcmp(argv[1], "atexit") == 0) {
        atexit(shmem_finalize);
        shmem_init();
        return shmem_malloc(1) ? 0 : 1;
    }
    if (argc > 1 && strcmp(argv[1], "thread") == 0)
        REQUIRE(shmem_init_thread(SHMEM_THREAD_SINGLE, &provided) == 0);
    else if (argc > 1 && strcmp(argv[1], "legacy") == 0)
        start_pes(0);
    else
        shmem_init();
    if (argc > 1 && strcmp(argv[1], "differ") == 0) {
        REQUIRE(!shmem_malloc(100 + (size_t)shmem_my_pe()));
        REQUIRE(!shmem_malloc(7 * (size_t)shmem_my_pe()));
    } else if (argc > 1 && strcmp(argv[1], "corners") == 0) {
        use_the_corners(shmem_my_pe());
    } else if (argc == 1 || strcmp(argv[1], "idle") != 0) {
        follow_the_rules(shmem_my_pe());
    }
    puts("all as expected");
    shmem_finalize();
    return 0;
}
