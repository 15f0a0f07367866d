/*
 * Thread caches: for each thread and arena, a stack of free blocks in each size class.
 *
 * The owner pushes and pops without a lock or an atomic instruction. To take a cache from it,
 * another thread swaps the slot for the null cache, makes every thread pass a barrier
 * (membarrier), and waits until the owner is not `busy`. All else happens under the heap's lock.
 * After each pop or push, the owner calls mpool_cache_done(), which ends such a wait.
 */
#ifndef MPOOL_HEAP_CACHE_H
#define MPOOL_HEAP_CACHE_H

#include "heap/central.h"

/* After this many allocations from its cache, a thread looks after the pool's idle memory. */
#define MPOOL_CACHE_TICK 65536U

/* The ends of the stack are the low halves of their addresses, so that a bin is 16 bytes. */
typedef struct {
    mpool_block_t *top;
    uint32_t bottom, limit;
} mpool_bin_t;

typedef struct {
    mpool_bin_t bins[MPOOL_CLASSES + 1]; /* MPOOL_NO_CLASS has a bin that never has room */
    uint32_t until_tick;
    uint32_t until_tick_at_overflow; /* 0 after a refill */
    uint64_t ticks;
    uint64_t capacity_bytes;
    unsigned refusals; /* of more capacity, since the bins last shrank */
    mpool_arena_t *arena;
    struct mpool_thread *thread; /* under MPOOL_LOCK_THREADS */
    mpool_list_t link;
} mpool_cache_t;

typedef struct mpool_thread {
    size_t slot_count;
    atomic_uint busy; /* as a single byte, it measured an eighth slower */
    atomic_uint awaited;
    _Atomic(mpool_cache_t *) slots[];
} mpool_thread_t;

/* Never NULL: a thread without caches has `mpool_no_thread`, which has no slots. */
extern MPOOL_HIDDEN mpool_thread_t mpool_no_thread;
extern MPOOL_HIDDEN MPOOL_THREAD_LOCAL mpool_thread_t *mpool_this_thread;

/* Fills the slots that have no cache. Its bins are both empty and full. */
extern MPOOL_HIDDEN mpool_cache_t mpool_null_cache;

MPOOL_INLINE mpool_cache_t *mpool_cache_enter(mpool_thread_t *thread, size_t slot)
{
    MPOOL_STORE(thread->busy, true);
    atomic_signal_fence(memory_order_seq_cst);
    return MPOOL_ACQUIRE(thread->slots[slot]);
}

MPOOL_INLINE void mpool_cache_leave(mpool_thread_t *thread)
{
    MPOOL_RELEASE(thread->busy, false);
}

void *mpool_cache_signal(void *result);

MPOOL_INLINE bool mpool_cache_is_awaited(const mpool_thread_t *thread)
{
    atomic_signal_fence(memory_order_seq_cst);
    return MPOOL_UNLIKELY(MPOOL_LOAD(thread->awaited));
}

/* Returns `result`, so that the fast path can end with a jump. */
MPOOL_INLINE void *mpool_cache_done(mpool_thread_t *thread, void *result)
{
    return mpool_cache_is_awaited(thread) ? mpool_cache_signal(result) : result;
}

/* Leaves the cache first. Returns `block`, so that the fast path can end with a jump here. */
void *mpool_cache_tick(mpool_cache_t *cache, void *block);

/* Hands out a cached block with this state; false if there is none. The slot must exist. */
MPOOL_INLINE bool mpool_cache_pop(mpool_thread_t *thread, size_t slot, size_t size_class,
                                  uint8_t state, void **address)
{
    mpool_cache_t *cache = mpool_cache_enter(thread, slot);
    mpool_bin_t *bin = &cache->bins[size_class];
    mpool_block_t *top = bin->top;
    if (MPOOL_UNLIKELY((uint32_t)(uintptr_t)top == bin->bottom)) {
        mpool_cache_leave(thread);
        return false;
    }
    mpool_block_t block = *--top;
    MPOOL_ASSERT(MPOOL_LOAD(*block.state) == 0);
    bin->top = top;
    MPOOL_STORE(*block.state, state);
    if (MPOOL_UNLIKELY(--cache->until_tick == 0)) {
        *address = mpool_cache_tick(cache, block.address);
        return true;
    }
    mpool_cache_leave(thread);
    *address = block.address;
    return true;
}

/* Takes a live block in; false if there is no room. The slot must exist. */
MPOOL_INLINE bool mpool_cache_push(mpool_thread_t *thread, size_t slot, size_t size_class,
                                   mpool_block_t block)
{
    mpool_bin_t *bin = &mpool_cache_enter(thread, slot)->bins[size_class];
    mpool_block_t *top = bin->top;
    if (MPOOL_UNLIKELY((uint32_t)(uintptr_t)top == bin->limit)) {
        mpool_cache_leave(thread);
        return false;
    }
    *top = block;
    MPOOL_STORE(*block.state, 0);
    atomic_signal_fence(memory_order_release); /* a forked child sees whole entries */
    bin->top = top + 1;
    mpool_cache_leave(thread);
    return true;
}

/* The rest run under the heap's lock, on the caller's own cache (or NULL) or one that it took. */

/* Takes one block for the caller, and more of its slab or depot for the cache. */
mpool_taken_t mpool_cache_refill(mpool_cache_t *cache, mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_block_t *block);

/* Takes a block in, making room by growing the bin or by giving some back. */
void mpool_cache_overflow(mpool_cache_t *cache, mpool_heap_t *heap, size_t size_class,
                          mpool_block_t block);

/* Gives back every block and all capacity; true if there was a block. */
bool mpool_cache_empty(mpool_cache_t *cache);

/* Unlinks and frees a cache, without giving its blocks back. */
void mpool_cache_destroy(mpool_cache_t *cache);

/* Moves what this cache holds from the used to the unused side of `stats`. */
void mpool_cache_count(const mpool_cache_t *cache, mpool_stats_t *stats);

#endif
