/* From a local address to a peer's. A peer's key is unpacked when it is first needed. */
#include "mpool_shadow/symheap_internal.h"
#include "util/error.h"

#include <stdlib.h>

const void *mpool_symheap_card(const mpool_symheap_t *heap, size_t *size)
{
    if (size)
        *size = heap ? heap->own_card_size : 0;
    return heap ? heap->own_card : NULL;
}

static mpool_status_t find_card(mpool_symheap_t *heap, int rank, const mpool_card_t **card)
{
    const mpool_team_t *team = &heap->team;
    if (rank == team->rank) {
        *card = heap->own_card;
        return MPOOL_OK;
    }
    *card = (void *)(heap->cards + (team->fetch_card ? 0 : (size_t)rank * heap->card_capacity));
    return team->fetch_card ? mpool_error_adopt(team->fetch_card(team->arg, rank, heap->cards,
                                                                 heap->card_capacity),
                                                "the runtime's fetch_card")
                            : MPOOL_OK;
}

static bool make_room_to_remember(mpool_symheap_t *heap)
{
    size_t count = heap->unpacked_count;
    if (count && !mpool_is_power_of_two(count))
        return true;
    int *grown = realloc(heap->unpacked, (2 * count + 1) * sizeof *grown);
    heap->unpacked = grown ? grown : heap->unpacked;
    return grown != NULL;
}

static mpool_status_t unpack(mpool_symheap_t *heap, int rank)
{
    if (!heap->own_card)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "this heap has no keys; make it with mpool=shadow");
    void *endpoint = heap->team.endpoint ? heap->team.endpoint(heap->team.arg, rank) : NULL;
    if (!endpoint)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "the team's `endpoint` gave none for rank %d", rank);
    const mpool_card_t *card = NULL;
    void *key = NULL;
    mpool_status_t status =
        make_room_to_remember(heap) ? find_card(heap, rank, &card) : MPOOL_FAIL_METADATA();
    if (status != MPOOL_OK ||
        (status = mpool_ucx_key_unpack(endpoint, card->key, &key)) != MPOOL_OK)
        return status;
    heap->unpacked[heap->unpacked_count++] = rank;
    heap->peers[rank].base = card->base;
    MPOOL_RELEASE(heap->peers[rank].key, key);
    return MPOOL_OK;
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
    if (status != MPOOL_OK || (status = mpool_pool_resolve(&heap->pool, true)) != MPOOL_OK)
        return status;
    pthread_mutex_lock(&heap->lock);
    status = heap->peers[rank].key ? MPOOL_OK : unpack(heap, rank);
    pthread_mutex_unlock(&heap->lock);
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
            *address = peer->base + offset;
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
