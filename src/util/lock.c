#include "util/lock.h"

#define GLOBAL(number) [number] = {.mutex = PTHREAD_MUTEX_INITIALIZER, .rank = (number)}

mpool_mutex_t mpool_global_mutexes[MPOOL_LOCK_COUNT] = {
    GLOBAL(MPOOL_LOCK_LIST),    GLOBAL(MPOOL_LOCK_RUNTIME),   GLOBAL(MPOOL_LOCK_POOLS),
    GLOBAL(MPOOL_LOCK_TURNS),   GLOBAL(MPOOL_LOCK_LIBRARIES), GLOBAL(MPOOL_LOCK_MONITORS),
    GLOBAL(MPOOL_LOCK_REACH),   GLOBAL(MPOOL_LOCK_RCACHE),    GLOBAL(MPOOL_LOCK_COMPONENT),
    GLOBAL(MPOOL_LOCK_THREADS), GLOBAL(MPOOL_LOCK_HEAP),      GLOBAL(MPOOL_LOCK_ADDRESS_MAP),
    GLOBAL(MPOOL_LOCK_LEDGERS), GLOBAL(MPOOL_LOCK_TRACE),     GLOBAL(MPOOL_LOCK_METADATA)};

MPOOL_THREAD_LOCAL unsigned mpool_held_ranks;

/* The mutexes of one rank form a ring through its global one. Under MPOOL_LOCK_LIST. */
static mpool_list_t *ring_of(mpool_rank_t rank)
{
    mpool_list_t *ring = &mpool_global_mutexes[rank].link;
    if (!ring->next)
        mpool_list_init(ring);
    return ring;
}

/* It spins briefly before it sleeps, since the critical sections are short. */
void mpool_mutex_init(mpool_mutex_t *mutex, mpool_rank_t rank, mpool_after_fork_fn after_fork)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(&mutex->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    mutex->rank = rank;
    mutex->after_fork = after_fork;
    mpool_lock(MPOOL_LOCK_LIST);
    mpool_list_append(ring_of(rank), &mutex->link);
    mpool_unlock(MPOOL_LOCK_LIST);
}

void mpool_mutex_destroy(mpool_mutex_t *mutex)
{
    mpool_lock(MPOOL_LOCK_LIST);
    mpool_list_remove(&mutex->link);
    mpool_unlock(MPOOL_LOCK_LIST);
    pthread_mutex_destroy(&mutex->mutex);
}

static void visit_in_order(mpool_rank_t first, void (*visit)(mpool_mutex_t *mutex))
{
    for (mpool_rank_t rank = first; rank < MPOOL_LOCK_COUNT; rank++) {
        visit(&mpool_global_mutexes[rank]);
        MPOOL_LIST_EACH (at, ring_of(rank))
            visit(MPOOL_CONTAINER_OF(at, mpool_mutex_t, link));
    }
}

static void take(mpool_mutex_t *mutex)
{
    pthread_mutex_lock(&mutex->mutex);
}

static void release(mpool_mutex_t *mutex)
{
    pthread_mutex_unlock(&mutex->mutex);
}

static void repair(mpool_mutex_t *mutex)
{
    mpool_after_fork_fn after_fork = mutex->after_fork;
    if (after_fork)
        after_fork(mutex);
}

static void lock_all(void)
{
    visit_in_order(MPOOL_LOCK_LIST, take);
}

/* The list's own lock goes last, since it keeps the rings still. */
static void unlock_all(void)
{
    visit_in_order(MPOOL_LOCK_LIST + 1, release);
    release(&mpool_global_mutexes[MPOOL_LOCK_LIST]);
}

static void resume_child(void)
{
    unlock_all();
    visit_in_order(MPOOL_LOCK_LIST, repair);
}

bool mpool_locks_install(void)
{
    static atomic_bool installed;
    if (!atomic_exchange(&installed, true) && pthread_atfork(lock_all, unlock_all, resume_child))
        installed = false;
    return installed;
}

/* Handlers that are installed later run first, so they can still allocate from mpool. */
__attribute__((constructor)) static void install_early(void)
{
    mpool_locks_install();
}
