/* From a local address to a peer's. A peer's key is unpacked when it is first needed. */
#include "base/block.h"
#include "symheap/symheap_internal.h"
#include "util/error.h"
#include "util/sized.h"
#include "util/turn.h"

mpool_status_t mpool_ucx_memory(mpool_t *pool, mpool_ucx_memory_t *memory)
{
    mpool_status_t status = mpool_pool_resolve(&pool, true);
    if (status != MPOOL_OK)
        return status;
    const mpool_ucx_memory_t *offered =
        mpool_module_extension(pool->module, MPOOL_UCX_MEMORY_EXTENSION, NULL);
    if (!offered)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED, "a %s pool has no UCX memory; use mpool=shadow",
                          pool->component);
    return mpool_sized_write(memory, offered, offered->struct_size, "mpool_ucx_memory_t");
}

const void *mpool_symheap_card(const mpool_symheap_t *heap, size_t *size)
{
    if (size)
        *size = heap ? heap->own_info_size : 0;
    return heap ? heap->own_info : NULL;
}

/* False if there is no memory. `*key` is NULL once the heap has it. */
static bool publish(mpool_symheap_t *heap, int rank, uint64_t base, void **key)
{
    mpool_lock(MPOOL_LOCK_REACH);
    size_t count = heap->unpacked_count;
    int *ranks = count && !mpool_is_power_of_two(count)
                     ? heap->unpacked
                     : mpool_metadata_grow(heap->unpacked, count * sizeof *ranks,
                                           (2 * count + 1) * sizeof *ranks);
    heap->unpacked = ranks ? ranks : heap->unpacked;
    if (ranks && !heap->peers[rank].key) {
        ranks[heap->unpacked_count++] = rank;
        heap->peers[rank].base = base;
        MPOOL_RELEASE(heap->peers[rank].key, *key);
        *key = NULL;
    }
    mpool_unlock(MPOOL_LOCK_REACH);
    return ranks != NULL;
}

static mpool_status_t unpack_info(mpool_symheap_t *heap, int rank, void *endpoint,
                                  const mpool_peer_info_t *info)
{
    void *key = NULL;
    mpool_status_t status = mpool_ucx_key_unpack(endpoint, info->key, &key);
    if (status == MPOOL_OK && !publish(heap, rank, info->base, &key))
        status = MPOOL_FAIL_METADATA();
    if (key)
        mpool_ucx_key_destroy(key);
    return status;
}

static mpool_status_t unpack(mpool_symheap_t *heap, int rank)
{
    const mpool_team_t *team = &heap->team;
    if (!heap->own_info)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "this heap has no keys; make it with mpool=shadow");
    void *endpoint = team->endpoint ? team->endpoint(team->arg, rank) : NULL;
    if (!endpoint)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the team's `endpoint` gave none for rank %d", rank);
    if (rank == team->rank)
        return unpack_info(heap, rank, endpoint, heap->own_info);
    if (!team->fetch_card)
        return unpack_info(heap, rank, endpoint,
                           (void *)(heap->infos + (size_t)rank * heap->info_capacity));
    mpool_peer_info_t *fetched = mpool_metadata_alloc(heap->info_capacity);
    if (!fetched)
        return MPOOL_FAIL_METADATA();
    mpool_status_t status =
        mpool_error_adopt(team->fetch_card(team->arg, rank, fetched, heap->info_capacity),
                          "the runtime's fetch_card");
    if (status == MPOOL_OK)
        status = unpack_info(heap, rank, endpoint, fetched);
    mpool_metadata_free(fetched);
    return status;
}

static mpool_status_t check(const mpool_symheap_t *heap, const void *ptr, int rank,
                            bool has_outputs)
{
    if (!heap || !has_outputs || rank < 0 || rank >= heap->team.size)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "rank %d is not in the team, or an argument is NULL",
                          rank);
    if ((uintptr_t)ptr - (uintptr_t)heap->base >= heap->size)
        return MPOOL_FAIL(MPOOL_ERR_BAD_POINTER, "%p is not in the symmetric heap", ptr);
    return MPOOL_OK;
}

static MPOOL_NOINLINE mpool_status_t remote_slowly(mpool_symheap_t *heap, const void *ptr, int rank,
                                                   uint64_t *address, void **key)
{
    mpool_status_t status = check(heap, ptr, rank, address && key);
    if (status != MPOOL_OK || (status = mpool_pool_check(heap->pool, true)) != MPOOL_OK)
        return status;
    MPOOL_DEFER_CANCELLATION;
    mpool_turn_t turn;
    mpool_turn_begin(&turn, (uintptr_t)heap);
    status = heap->peers[rank].key ? MPOOL_OK : unpack(heap, rank);
    mpool_turn_end(&turn);
    return status == MPOOL_OK ? mpool_symheap_remote(heap, ptr, rank, address, key) : status;
}

mpool_status_t mpool_symheap_remote(mpool_symheap_t *heap, const void *ptr, int rank,
                                    uint64_t *address, void **key)
{
    if (MPOOL_LIKELY(heap) && MPOOL_LIKELY(address) && MPOOL_LIKELY(key) &&
        MPOOL_LIKELY((unsigned)rank < (unsigned)heap->team.size)) {
        uintptr_t offset = (uintptr_t)ptr - (uintptr_t)heap->base;
        mpool_peer_t *peer = &heap->peers[rank];
        void *unpacked = MPOOL_ACQUIRE(peer->key);
        if (MPOOL_LIKELY(offset < heap->size && unpacked)) {
            *address = MPOOL_LOAD(peer->base) + offset;
            *key = unpacked;
            return MPOOL_OK;
        }
    }
    return remote_slowly(heap, ptr, rank, address, key);
}

mpool_status_t mpool_symheap_pointer(mpool_symheap_t *heap, const void *ptr, int rank,
                                     void **direct)
{
    mpool_status_t status = check(heap, ptr, rank, direct);
    if (status != MPOOL_OK)
        return status;
    if (rank == heap->team.rank) {
        *direct = (void *)ptr;
        return MPOOL_OK;
    }
    uint64_t address = 0;
    void *key = NULL;
    status = mpool_symheap_remote(heap, ptr, rank, &address, &key);
    return status == MPOOL_OK ? mpool_ucx_key_pointer(key, address, direct) : status;
}
