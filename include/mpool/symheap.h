/*
 * A symmetric heap across processes, with OpenSHMEM's rules, and the UCX memory under it. UCX's
 * handles appear as `void *`, so this header needs no UCX header.
 */
#ifndef MPOOL_SYMHEAP_H
#define MPOOL_SYMHEAP_H

#include <mpool/mpool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The segment of a `shadow` pool. All of it lasts until the pool is destroyed. */
typedef struct {
    size_t struct_size; /**< Set to sizeof(mpool_ucx_memory_t) before the call. */
    void *context;      /**< ucp_context_h: the runtime's, or the pool's own. */
    void *memory;       /**< ucp_mem_h */
    const void *key;    /**< From ucp_rkey_pack(). */
    size_t key_size;
    void *base;
    size_t size;
} mpool_ucx_memory_t;

/** A module that offers its mpool_ucx_memory_t as this extension has keys, as `shadow` does. */
#define MPOOL_UCX_MEMORY_EXTENSION "shadow.memory"

MPOOL_API mpool_status_t mpool_ucx_memory(mpool_t *pool, mpool_ucx_memory_t *memory);

/** The processes that share a heap, as the runtime knows them. mpool copies it. */
typedef struct {
    size_t struct_size; /**< sizeof(mpool_team_t) */
    int rank, size;
    void *arg; /**< The first argument of each function. */
    mpool_status_t (*barrier)(void *arg);
    /** Gathers `size` bytes from each process into `all`, in the order of their ranks. */
    mpool_status_t (*allgather)(void *arg, const void *mine, void *all, size_t size);
    /** The ucp_ep_h to a peer, for unpacking its key. It must outlive the heap. */
    void *(*endpoint)(void *arg, int rank);
    /**
     * Optional: fetches a peer's mpool_symheap_card() when it is first needed, into a buffer that
     * is large enough for any. No process then keeps every card.
     */
    mpool_status_t (*fetch_card)(void *arg, int rank, void *card, size_t capacity);
    /** Optional: replaces each value with the job's largest. Set-up then gathers nothing. */
    mpool_status_t (*reduce_max)(void *arg, uint64_t *values, size_t count);
} mpool_team_t;

typedef struct mpool_symheap mpool_symheap_t;

/**
 * Flag of mpool_symheap_create(), also set by `mpool_base_symheap_check`: each collective call
 * compares its arguments across processes, and if they differ fails on all, naming the ranks.
 */
#define MPOOL_SYMHEAP_CHECK 0x1U

/**
 * Collective; if it fails on one process it fails on all. The hints and options make its pool,
 * which must be one range of the same size everywhere: `mpool=shadow`, which NULL hints mean, or
 * a caller's range. Only a `shadow` pool has keys.
 */
MPOOL_API mpool_status_t mpool_symheap_create(const char *hints, const mpool_options_t *options,
                                              const mpool_team_t *team, unsigned flags,
                                              mpool_symheap_t **heap);

/**
 * Collective, once every operation that uses its keys has been flushed. Live blocks go with it, and
 * nothing uses the runtime's context afterwards. While a pool lies in one of its blocks on any
 * process, it fails on all.
 */
MPOOL_API mpool_status_t mpool_symheap_destroy(mpool_symheap_t *heap);

/**
 * Collective, from one thread at a time, with the same arguments everywhere. Allocation ends with
 * a barrier, freeing starts with one, and realloc has both. Size 0 gives NULL and freeing NULL
 * does nothing, without a barrier. A failed realloc keeps the old block.
 */
MPOOL_API void *mpool_symheap_malloc(mpool_symheap_t *heap, size_t size);
MPOOL_API void *mpool_symheap_calloc(mpool_symheap_t *heap, size_t count, size_t size);
MPOOL_API void *mpool_symheap_align(mpool_symheap_t *heap, size_t align, size_t size);
MPOOL_API void *mpool_symheap_realloc(mpool_symheap_t *heap, void *ptr, size_t size);
MPOOL_API mpool_status_t mpool_symheap_free(mpool_symheap_t *heap, void *ptr);

/**
 * The alignment that all bases share, at most 2 MiB. A larger request fails on every process,
 * unless the heap is a caller's range that has the same address in all of them.
 */
MPOOL_API size_t mpool_symheap_alignment(const mpool_symheap_t *heap);

/** Its pool, for statistics and mpool_ucx_memory(). Don't allocate from it. */
MPOOL_API mpool_t *mpool_symheap_pool(const mpool_symheap_t *heap);

/** This process's base and key as plain bytes, to publish for `fetch_card`. */
MPOOL_API const void *mpool_symheap_card(const mpool_symheap_t *heap, size_t *size);

/** A peer's address and ucp_rkey_h for a local address, in constant time and from any thread. */
MPOOL_API mpool_status_t mpool_symheap_remote(mpool_symheap_t *heap, const void *ptr, int rank,
                                              uint64_t *address, void **key);

/** A pointer to a peer's copy. MPOOL_ERR_NOT_SUPPORTED where UCX can't map the peer's memory. */
MPOOL_API mpool_status_t mpool_symheap_pointer(mpool_symheap_t *heap, const void *ptr, int rank,
                                               void **direct);

#ifdef __cplusplus
}
#endif
#endif
