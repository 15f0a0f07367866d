/* After mpool_init(), blocks of host pools need no malloc and little stack, on a new thread too. */
#include "../support/harness.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#define STACK (16 * KIB)

static _Thread_local bool watching;
static atomic_int malloc_calls;

#if !SANITIZED
/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
 */
#define INTERPOSE(result, name, original, parameters, ...)                                         \
    result original parameters;                                                                    \
    result name parameters                                                                         \
    {                                                                                              \
        malloc_calls += watching;                                                                  \
        return original(__VA_ARGS__);                                                              \
    }
// clang-format off
INTERPOSE(void *, malloc, __libc_malloc, (size_t size), size)
INTERPOSE(void *, calloc, __libc_calloc, (size_t count, size_t size), count, size)
INTERPOSE(void *, realloc, __libc_realloc, (void *block, size_t size), block, size)
INTERPOSE(void *, aligned_alloc, __libc_memalign, (size_t align, size_t size), align, size)
// clang-format on

int posix_memalign(void **block, size_t align, size_t size)
{
    return (*block = aligned_alloc(align, size)) ? 0 : 12;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
 */
#endif

static mpool_t *pool;
static void *blocks[20000];
static int refusals, wrong_results;

static void use_blocks(void)
{
    uint64_t random = 1;
    for (int i = 0; i < 4 * COUNT_OF(blocks); i++) {
        void **block = &blocks[next_random(&random) % COUNT_OF(blocks)];
        size_t size = random_size(&random, i % 500 ? 12 : 23);
        void *made = *block ? mpool_realloc(pool, *block, size)
                            : mpool_alloc(pool, size, i % 9 ? 0 : 8192, i % 2);
        *block = made ? made : *block;
    }
    refusals += !mpool_alloc(pool, (size_t)1 << 50, 0, 0);
    wrong_results += mpool_free(pool, &random) != MPOOL_ERR_BAD_POINTER;
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        wrong_results += mpool_free(NULL, blocks[i]) != MPOOL_OK;
        blocks[i] = NULL;
    }
    wrong_results += mpool_trim(pool) != MPOOL_OK;
}

/* It goes on watching, so the thread's exit is covered too. A page below the stack faults. */
static void *run_on_a_small_stack(void *unused)
{
    char *guard = mmap(NULL, 64 * KIB + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EQUAL(mprotect(guard + 64 * KIB, STACK, PROT_READ | PROT_WRITE), 0);
    ucontext_t small;
    ucontext_t usual;
    getcontext(&small);
    small.uc_stack = (stack_t){.ss_sp = guard + 64 * KIB, .ss_size = STACK};
    small.uc_link = &usual;
    makecontext(&small, use_blocks, 0);
    watching = true;
    swapcontext(&usual, &small);
    return unused;
}

static const char *const kinds[] = {"mpool=system", "mpool=system,size=8M",
                                    "page_size=thp,size=8M,fallback=yes", "mpool=hwloc",
                                    "mpool=hwloc,node=0,policy=interleave_all,size=8M"};

static const char *label(int index)
{
    return kinds[index % COUNT_OF(kinds)];
}

/* The second time round, with every message and the audit layer. */
TEST_EACH(no_call_on_a_block_reaches_malloc, 2 * COUNT_OF(kinds), label)
{
    if (SANITIZED)
        SKIP("the sanitizers have their own malloc, which then holds the metadata too");
    if (_i >= COUNT_OF(kinds)) {
        set_env_param("mpool_base_verbose", "2");
        set_env_param("mpool_base_leak_report", "yes");
        set_env_param("mpool_base_trace", scratch_path("trace"));
    }
    capture_stderr();
    OK(mpool_init());
    if (mpool_lookup(label(_i), &pool) == MPOOL_ERR_UNAVAILABLE)
        SKIP("%s", mpool_last_error());
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, run_on_a_small_stack, NULL), 0);
    pthread_join(thread, NULL);
    REQUIRE(refusals == 1 && wrong_results == 0 && stats_of(pool).allocations > 1000);
    EQUAL(malloc_calls, 0);

    watching = true;
    char *volatile copy = strdup(label(_i));
    free(copy);
    EQUAL(malloc_calls, 1);
}
