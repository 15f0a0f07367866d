/*
 * Thread caches: for each thread and arena, a stack of free blocks in each small class, and room
 * for one large block.
 *
 * The owner pushes and pops without a lock or an atomic instruction. Another thread takes blocks
 * from the bottom, as in a work-stealing deque: it raises every `bottom` out of reach, makes all
 * threads pass a barrier (membarrier), and reads `top`. A pop lowers `top` before it reads
 * `bottom`, so either the thief sees the pop, or the pop fails. All else is under the heap's lock.
 */
#ifndef MPOOL_HEAP_CACHE_H
#define MPOOL_HEAP_CACHE_H

#include "heap/central.h"

/* Offsets are in bytes from `entries`. All zeros is a bin that is both empty and full. */
typedef struct {
    _Atomic uint64_t top; /* the offset after the newest block, above a 32-bit count of pops */
    _Atomic int32_t bottom, limit;
    char *entries;
    uint32_t length; /* of `entries`, in blocks */
    uint32_t seen;   /* a digest of `top` at the last sweep */
} mpool_bin_t;

#define MPOOL_BIN_PUSH ((uint64_t)sizeof(mpool_block_t) << 32)
#define MPOOL_BIN_POP (1 - MPOOL_BIN_PUSH)

typedef struct {
    mpool_bin_t bins[MPOOL_NO_CLASS + 1]; /* the last never has room */
    uint64_t capacity_bytes;
    unsigned refusals;      /* of more capacity, since the bins last shrank */
    bool has_allocated;     /* as far as the slow paths saw, since the last overflow */
    atomic_bool has_ticked; /* likewise */
    uint64_t fold_at;       /* when its counts next go to the heap; only the owner uses it */
    mpool_arena_t *arena;
    struct mpool_thread *thread; /* under MPOOL_LOCK_THREADS */
    mpool_list_t link;
} mpool_cache_t;

typedef struct mpool_thread {
    _Atomic(mpool_cache_t *) slots[MPOOL_NEAR_SLOTS];
    size_t slot_count; /* with those that follow; 0 for a thread that has no record of its own */
    _Atomic(mpool_cache_t *) far_slots[];
} mpool_thread_t;

/* Never NULL: a thread without caches has `mpool_no_thread`, whose slots are empty. */
extern MPOOL_HIDDEN mpool_thread_t mpool_no_thread;
extern MPOOL_HIDDEN MPOOL_THREAD_LOCAL mpool_thread_t *mpool_this_thread;

/* mpool_class_of() for each 16 bytes. It is filled before any thread has a cache. */
extern MPOOL_HIDDEN uint8_t mpool_class_table[MPOOL_LARGEST_SMALL / 16];

static inline _Atomic(mpool_cache_t *) *mpool_slot_of(mpool_thread_t *thread, size_t slot)
{
    return slot < MPOOL_NEAR_SLOTS ? &thread->slots[slot]
                                   : &thread->far_slots[slot - MPOOL_NEAR_SLOTS];
}

/* This thread's cache in any slot, or NULL. */
MPOOL_INLINE mpool_cache_t *mpool_cache_at(size_t slot)
{
    mpool_thread_t *thread = mpool_this_thread;
    return slot < thread->slot_count ? MPOOL_LOAD(*mpool_slot_of(thread, slot)) : NULL;
}

MPOOL_INLINE int32_t mpool_bin_offset(uint64_t top)
{
    return (int32_t)((int64_t)top >> 32);
}

/* The newest block, or NULL. Storing `*top` minus MPOOL_BIN_POP puts it back. */
MPOOL_INLINE const mpool_block_t *mpool_bin_pop(mpool_bin_t *bin, uint64_t *top)
{
    *top = MPOOL_LOAD(bin->top) + MPOOL_BIN_POP;
    MPOOL_RELEASE(bin->top, *top);
    atomic_signal_fence(memory_order_seq_cst);
    if (MPOOL_UNLIKELY(mpool_bin_offset(*top) < MPOOL_ACQUIRE(bin->bottom))) {
        MPOOL_RELEASE(bin->top, *top - MPOOL_BIN_POP);
        return NULL;
    }
    const mpool_block_t *block = (void *)(bin->entries + (*top >> 32));
    if (!block)
        __builtin_unreachable();
    return block;
}

/* After every 256 pops of a bin, its thread looks at the clock. Returns `block`, for a tail call.
 */
void *mpool_cache_tick(mpool_cache_t *cache, void *block);

MPOOL_INLINE void *mpool_cache_hand_out(mpool_cache_t *cache, const mpool_block_t *block,
                                        uint64_t top, uint8_t state)
{
    void *address = block->address;
    MPOOL_ASSERT(MPOOL_LOAD(*block->state) == 0);
    MPOOL_STORE(*block->state, state);
    return MPOOL_LIKELY((uint8_t)top) ? address : mpool_cache_tick(cache, address);
}

static inline const mpool_span_t *mpool_span_of_single(const mpool_block_t *block)
{
    return MPOOL_CONTAINER_OF(block->state, mpool_span_t, states);
}

/* A block from the cache, or NULL. `align` is at most a page. */
MPOOL_INLINE void *mpool_cache_pop(mpool_cache_t *cache, size_t size, size_t align)
{
    size_t last = mpool_last_offset(size, align - 1);
    bool is_small = last < MPOOL_LARGEST_SMALL;
    mpool_bin_t *bin = &cache->bins[is_small ? mpool_class_table[last / 16] : MPOOL_LARGE_CLASS];
    uint64_t top = 0;
    const mpool_block_t *block = mpool_bin_pop(bin, &top);
    if (block && !is_small) {
        size_t has = mpool_span_of_single(block)->size;
        if (has < size || has - size >= mpool_max(MPOOL_PAGE, size / 64)) {
            MPOOL_RELEASE(bin->top, top - MPOOL_BIN_POP);
            return NULL;
        }
    }
    return block ? mpool_cache_hand_out(cache, block, top, mpool_plain_state(align - 1)) : NULL;
}

/* Takes a live block in; false if there is no room. */
MPOOL_INLINE bool mpool_bin_push(mpool_bin_t *bin, mpool_block_t block)
{
    uint64_t top = MPOOL_LOAD(bin->top);
    if (MPOOL_UNLIKELY(mpool_bin_offset(top) >= MPOOL_LOAD(bin->limit)))
        return false;
    mpool_block_t *entry = (void *)(bin->entries + (top >> 32));
    entry->address = block.address;
    __atomic_store_n(&entry->state, block.state, __ATOMIC_RELAXED); /* see mpool_cache_bytes() */
    MPOOL_STORE(*block.state, 0);
    MPOOL_RELEASE(bin->top, top + MPOOL_BIN_PUSH);
    return true;
}

/* The rest run under the heap's lock. These are for the caller's own cache, which may be NULL. */

/* Takes one block for the caller, and more of its slab or depot for the cache. */
mpool_taken_t mpool_cache_refill(mpool_cache_t *cache, mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_block_t *block, mpool_run_t *dirty);

/* Takes a block in, making room by growing the bin or by giving some back. */
void mpool_cache_overflow(mpool_cache_t *cache, mpool_heap_t *heap, size_t size_class,
                          mpool_block_t block);

/* Gives back the one large block, so that its pages can serve another size. */
void mpool_cache_drop_large(mpool_cache_t *cache);

/* Moves the counts of pops to the heap, before they could overflow. */
void mpool_cache_fold_counts(mpool_cache_t *cache);

/* These are for that cache, or for any between the next two calls. */
void mpool_caches_freeze(mpool_heap_t *heap);
void mpool_caches_thaw(mpool_heap_t *heap);

/* Gives back every block and all capacity; true if there was a block. */
bool mpool_cache_empty(mpool_cache_t *cache);

/* For a sweep: empties the bins that weren't used since the last, and half of each other one. */
void mpool_cache_age(mpool_cache_t *cache);

/* Moves what the cache holds from the used to the unused side of `stats`. */
void mpool_cache_count(const mpool_cache_t *cache, mpool_stats_t *stats);

/* The bytes in a cache that need not be frozen. */
uint64_t mpool_cache_bytes(const mpool_cache_t *cache);

/* Unlinks and frees a cache, without giving its blocks back. */
void mpool_cache_destroy(mpool_cache_t *cache);

/* Empties every thread's cache, and the depots; true if any held a block. */
bool mpool_caches_reclaim(mpool_heap_t *heap);

#endif
