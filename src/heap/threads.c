#include "heap/threads.h"

#include "heap/depot.h"
#include "heap/segment.h"
#include "util/callout.h"
#include "util/error.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/os.h"

#include <stdlib.h>
#include <unistd.h>

static mpool_thread_t no_thread;
MPOOL_THREAD_LOCAL mpool_thread_t *mpool_this_thread = &no_thread;
static MPOOL_THREAD_LOCAL bool exiting;

static pthread_once_t setup_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool can_cache;

/* Guards the following, each cache's `thread`, and writes to another thread's slots. */
static pthread_mutex_t threads_lock = PTHREAD_MUTEX_INITIALIZER;
static mpool_list_t heaps = MPOOL_LIST_INIT(heaps);
static mpool_list_t parents_caches = MPOOL_LIST_INIT(parents_caches); /* of no use after fork */
static uint32_t *vacant_slots;
static uint32_t vacant_count, slots_made, slot_capacity;

static mpool_cache_t *cache_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, mpool_cache_t, link);
}

static mpool_heap_t *heap_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, mpool_heap_t, link);
}

static void set_slot(mpool_cache_t *cache, mpool_cache_t *value)
{
    MPOOL_RELEASE(cache->thread->slots[cache->arena->slot], value);
}

/* Calls that later destructors make go without a cache, since nothing would empty it. */
static void on_thread_exit(void *unused)
{
    (void)unused;
    mpool_thread_t *thread = mpool_this_thread;
    mpool_this_thread = &no_thread;
    exiting = true;
    pthread_mutex_lock(&threads_lock);
    for (uint32_t slot = 0; slot < thread->slot_count; slot++) {
        mpool_cache_t *cache = MPOOL_LOAD(thread->slots[slot]);
        if (cache == &mpool_null_cache)
            continue;
        mpool_heap_t *heap = cache->arena->heap;
        pthread_mutex_lock(&heap->lock);
        heap->in_transit++; /* keeps the heap alive */
        pthread_mutex_unlock(&threads_lock);
        heap->out_at_refill = UINT64_MAX;
        mpool_cache_empty(cache);
        mpool_cache_destroy(cache);
        mpool_callout_t callout;
        mpool_callout_begin(&callout, &heap->in_transit, 1);
        mpool_heap_settle_and_unlock(heap, false);
        mpool_callout_end(&callout);
        heap->in_transit--;
        pthread_mutex_lock(&threads_lock);
    }
    pthread_mutex_unlock(&threads_lock);
    if (thread != &no_thread)
        free(thread);
}

static void set_up(void)
{
    can_cache = mpool_os_can_fence_threads() && pthread_key_create(&exit_key, on_thread_exit) == 0;
    if (!can_cache)
        mpool_log(MPOOL_LOG_WARNING,
                  "thread caches are off, so pools are slower: they need the membarrier system "
                  "call, which a container may forbid, and one thread-specific key");
}

static void lock_for_fork(void)
{
    pthread_mutex_lock(&threads_lock);
    MPOOL_LIST_EACH (at, &heaps)
        pthread_mutex_lock(&heap_of(at)->lock);
}

/* The caches of threads that the child lacks stay, to be reclaimed like those of idle ones. */
static void mend_in_child(mpool_heap_t *heap)
{
    heap->in_transit = 0;
    heap->committed = heap->reserved;
    MPOOL_LIST_EACH (at, &heap->caches) {
        cache_of(at)->thread->busy = false;
        if (mpool_pool_capabilities(heap->pool) & MPOOL_CAN_FORK)
            continue;
        set_slot(cache_of(at), &mpool_null_cache);
        mpool_list_remove(at);
        mpool_list_append(&parents_caches, at);
    }
}

static void unlock_after_fork(bool in_child)
{
    MPOOL_LIST_EACH (at, &heaps) {
        if (in_child)
            mend_in_child(heap_of(at));
        pthread_mutex_unlock(&heap_of(at)->lock);
    }
    pthread_mutex_unlock(&threads_lock);
}

/* Room for every slot to be vacant at once, so that giving one up needs no memory. */
static bool reserve_slots(uint32_t count)
{
    if (slots_made + count <= slot_capacity)
        return true;
    uint32_t capacity = 2 * (slots_made + count);
    uint32_t *grown = realloc(vacant_slots, capacity * sizeof *grown);
    if (grown) {
        vacant_slots = grown;
        slot_capacity = capacity;
    }
    return grown != NULL;
}

mpool_status_t mpool_threads_add_heap(mpool_heap_t *heap)
{
    static const mpool_fork_hooks_t fork_hooks = {lock_for_fork, unlock_after_fork};
    mpool_status_t status = mpool_fork_watch(MPOOL_LAYER_HEAPS, &fork_hooks);
    if (status != MPOOL_OK)
        return status;
    if (heap->cache_budget)
        pthread_once(&setup_once, set_up);
    if (!can_cache)
        heap->cache_budget = 0;
    pthread_mutex_lock(&threads_lock);
    bool reserved = reserve_slots(heap->arena_count);
    for (unsigned i = 0; reserved && i < heap->arena_count; i++)
        heap->arenas[i].slot = vacant_count ? vacant_slots[--vacant_count] : slots_made++;
    if (reserved)
        mpool_list_append(&heaps, &heap->link);
    pthread_mutex_unlock(&threads_lock);
    return reserved ? MPOOL_OK : MPOOL_FAIL_METADATA();
}

void mpool_threads_remove_heap(mpool_heap_t *heap)
{
    pthread_mutex_lock(&threads_lock);
    pthread_mutex_lock(&heap->lock);
    MPOOL_LIST_EACH (at, &heap->caches) {
        set_slot(cache_of(at), &mpool_null_cache);
        mpool_cache_destroy(cache_of(at));
    }
    pthread_mutex_unlock(&heap->lock);
    for (unsigned i = 0; i < heap->arena_count; i++)
        vacant_slots[vacant_count++] = heap->arenas[i].slot;
    mpool_list_remove(&heap->link);
    pthread_mutex_unlock(&threads_lock);
}

static MPOOL_NOINLINE void add_slots(uint32_t needed)
{
    mpool_thread_t *old = mpool_this_thread;
    uint32_t count = 2 * needed + 16;
    size_t size = mpool_round_up(sizeof *old + count * sizeof old->slots[0], MPOOL_CACHE_LINE);
    mpool_thread_t *thread = aligned_alloc(MPOOL_CACHE_LINE, size);
    if (!thread || pthread_setspecific(exit_key, thread) != 0) {
        free(thread);
        return;
    }
    atomic_init(&thread->busy, false);
    thread->slot_count = count;
    pthread_mutex_lock(&threads_lock);
    for (uint32_t slot = 0; slot < count; slot++) {
        mpool_cache_t *cache =
            slot < old->slot_count ? MPOOL_LOAD(old->slots[slot]) : &mpool_null_cache;
        atomic_init(&thread->slots[slot], cache);
        if (cache != &mpool_null_cache)
            cache->thread = thread;
    }
    mpool_this_thread = thread;
    pthread_mutex_unlock(&threads_lock);
    if (old != &no_thread)
        free(old);
}

/* From now on mpool_alloc() looks in the caches itself. */
static void open_fast_path(mpool_heap_t *heap)
{
    mpool_t *pool = heap->pool;
    if (!mpool_heap_is_direct(heap) || pool->fallback.module == &heap->module ||
        MPOOL_LOAD(pool->cache_slot) != MPOOL_NO_SLOT)
        return;
    pool->cpu_slots = heap->cpu_slots;
    pool->cpu_count = heap->source.cpu_count;
    MPOOL_RELEASE(pool->cache_slot, heap->cpu_slots ? MPOOL_SLOT_BY_CPU : heap->arenas[0].slot);
}

static MPOOL_NOINLINE mpool_cache_t *new_cache(mpool_arena_t *arena)
{
    mpool_cache_t *cache =
        aligned_alloc(MPOOL_CACHE_LINE, mpool_round_up(sizeof *cache, MPOOL_CACHE_LINE));
    if (!cache)
        return NULL;
    memset(cache, 0, sizeof *cache);
    cache->until_tick = MPOOL_CACHE_TICK;
    cache->arena = arena;
    cache->thread = mpool_this_thread;
    mpool_list_append(&arena->heap->caches, &cache->link);
    set_slot(cache, cache);
    open_fast_path(arena->heap);
    return cache;
}

mpool_cache_t *mpool_heap_lock_with_cache(mpool_arena_t *arena)
{
    mpool_heap_t *heap = arena->heap;
    if (MPOOL_UNLIKELY(arena->slot >= mpool_this_thread->slot_count) && heap->cache_budget &&
        !exiting)
        add_slots(arena->slot + 1);
    pthread_mutex_lock(&heap->lock);
    mpool_thread_t *thread = mpool_this_thread;
    if (arena->slot >= thread->slot_count || !heap->cache_budget || !mpool_heap_is_open(heap))
        return NULL;
    mpool_cache_t *cache = MPOOL_LOAD(thread->slots[arena->slot]);
    return cache != &mpool_null_cache ? cache : new_cache(arena);
}

/* If the process has forbidden membarrier since the start, time drains the store buffers too. */
static void fence_threads(void)
{
    if (!mpool_os_fence_threads())
        usleep(10000);
}

void mpool_heap_lock_and_pause_caches(mpool_heap_t *heap)
{
    pthread_mutex_lock(&threads_lock);
    pthread_mutex_lock(&heap->lock);
    bool others = false;
    MPOOL_LIST_EACH (at, &heap->caches) {
        set_slot(cache_of(at), &mpool_null_cache);
        others |= cache_of(at)->thread != mpool_this_thread;
    }
    if (others)
        fence_threads();
    MPOOL_LIST_EACH (at, &heap->caches) {
        for (unsigned rounds = 0; MPOOL_ACQUIRE(cache_of(at)->thread->busy);)
            mpool_os_back_off(&rounds);
    }
}

void mpool_heap_resume_caches(mpool_heap_t *heap)
{
    MPOOL_LIST_EACH (at, &heap->caches)
        set_slot(cache_of(at), cache_of(at));
    pthread_mutex_unlock(&threads_lock);
}

bool mpool_heap_lock_and_reclaim(mpool_heap_t *heap)
{
    bool reclaimed = false;
    mpool_heap_lock_and_pause_caches(heap);
    MPOOL_LIST_EACH (at, &heap->caches)
        reclaimed |= mpool_cache_empty(cache_of(at));
    mpool_heap_resume_caches(heap);
    return mpool_depots_empty(heap) || reclaimed;
}
