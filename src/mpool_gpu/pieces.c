#include "mpool_gpu/pieces.h"

#include "util/assert.h"
#include "util/metadata.h"

#define TRIES_IN_A_BIN 32

static mpool_piece_t *piece_of(mpool_list_t *link)
{
    return MPOOL_CONTAINER_OF(link, mpool_piece_t, in_bin);
}

static unsigned bin_of(size_t size)
{
    unsigned shift = mpool_highest_bit(size | 4) - 2;
    return 4 * shift + (unsigned)(size >> shift);
}

void mpool_free_list_init(mpool_free_list_t *list)
{
    for (size_t bin = 0; bin < MPOOL_PIECE_BINS; bin++)
        mpool_list_init(&list->bins[bin]);
}

static void enlist(mpool_piece_t *piece, mpool_free_list_t *list)
{
    unsigned bin = bin_of(piece->size);
    mpool_list_append(&list->bins[bin], &piece->in_bin);
    list->filled[bin / 64] |= UINT64_C(1) << bin % 64;
    list->count++;
    piece->list = list;
}

static void unlist(mpool_piece_t *piece)
{
    unsigned bin = bin_of(piece->size);
    mpool_list_remove(&piece->in_bin);
    if (mpool_list_is_empty(&piece->list->bins[bin]))
        piece->list->filled[bin / 64] &= ~(UINT64_C(1) << bin % 64);
    piece->list->count--;
    piece->list = NULL;
}

static unsigned next_filled(const mpool_free_list_t *list, unsigned bin)
{
    for (; bin < MPOOL_PIECE_BINS; bin = (bin / 64 + 1) * 64) {
        if (list->filled[bin / 64] >> bin % 64)
            return bin + mpool_lowest_bit(list->filled[bin / 64] >> bin % 64);
    }
    return MPOOL_PIECE_BINS;
}

static size_t padding(const mpool_piece_t *piece, size_t align)
{
    return -(uintptr_t)piece->base & (align - 1);
}

mpool_piece_t *mpool_free_list_find(const mpool_free_list_t *list, size_t size, size_t align)
{
    mpool_piece_t *best = NULL;
    for (unsigned bin = next_filled(list, bin_of(size)); bin < MPOOL_PIECE_BINS && !best;
         bin = next_filled(list, bin + 1)) {
        unsigned tries = 0;
        for (mpool_list_t *at = list->bins[bin].prev;
             at != &list->bins[bin] && tries++ < TRIES_IN_A_BIN; at = at->prev) {
            mpool_piece_t *piece = piece_of(at);
            if (piece->size >= size + padding(piece, align) && (!best || piece->size < best->size))
                best = piece;
        }
    }
    return best;
}

static void count_live(mpool_pieces_t *pieces, const mpool_piece_t *piece)
{
    pieces->live++;
    pieces->live_bytes += piece->size;
}

mpool_piece_t *mpool_pieces_add_chunk(mpool_pieces_t *pieces, void *base, size_t size, size_t align)
{
    mpool_piece_t *piece = mpool_metadata_alloc(sizeof *piece);
    if (!piece || !mpool_hash_add(&pieces->by_address, &piece->by_address, (uintptr_t)base)) {
        mpool_metadata_free(piece);
        return NULL;
    }
    piece->base = base;
    piece->size = size;
    piece->align = align;
    pieces->chunks++;
    pieces->chunk_bytes += size;
    pieces->peak_chunk_bytes = mpool_max(pieces->peak_chunk_bytes, pieces->chunk_bytes);
    count_live(pieces, piece);
    return piece;
}

void mpool_pieces_remove_chunk(mpool_pieces_t *pieces, mpool_piece_t *piece)
{
    MPOOL_ASSERT(!piece->before && !piece->after);
    unlist(piece);
    mpool_hash_remove(&pieces->by_address, &piece->by_address);
    pieces->chunks--;
    pieces->chunk_bytes -= piece->size;
    mpool_metadata_free(piece);
}

mpool_piece_t *mpool_pieces_at(const mpool_pieces_t *pieces, const void *address)
{
    return (mpool_piece_t *)mpool_hash_find(&pieces->by_address, (uintptr_t)address, NULL);
}

/* `rest` gets what follows the first `size` bytes. Neither is in a list. */
static void split(mpool_piece_t *piece, size_t size, mpool_piece_t *rest)
{
    rest->before = piece;
    rest->after = piece->after;
    rest->base = piece->base + size;
    rest->size = piece->size - size;
    rest->freed_at = piece->freed_at;
    if (piece->after)
        piece->after->before = rest;
    piece->after = rest;
    piece->size = size;
}

mpool_piece_t *mpool_pieces_take(mpool_pieces_t *pieces, mpool_piece_t *piece, size_t size,
                                 size_t align)
{
    size_t front = padding(piece, align);
    bool has_tail = front + size < piece->size;
    mpool_piece_t *taken = front ? mpool_metadata_alloc(sizeof *taken) : piece;
    mpool_piece_t *tail = has_tail ? mpool_metadata_alloc(sizeof *tail) : NULL;
    if (!taken || (has_tail && !tail) ||
        ((front || piece->before) && !mpool_hash_add(&pieces->by_address, &taken->by_address,
                                                     (uintptr_t)piece->base + front))) {
        mpool_metadata_free(front ? taken : NULL);
        mpool_metadata_free(tail);
        return NULL;
    }
    mpool_free_list_t *list = piece->list;
    unlist(piece);
    if (front) {
        split(piece, front, taken);
        enlist(piece, list);
    }
    if (tail) {
        split(taken, size, tail);
        enlist(tail, list);
    }
    taken->align = align;
    count_live(pieces, taken);
    pieces->peak_live_bytes = mpool_max(pieces->peak_live_bytes, pieces->live_bytes);
    return taken;
}

static void absorb_next(mpool_piece_t *piece)
{
    mpool_piece_t *next = piece->after;
    piece->size += next->size;
    piece->after = next->after;
    if (next->after)
        next->after->before = piece;
    mpool_metadata_free(next);
}

static mpool_piece_t *merge_into(mpool_pieces_t *pieces, mpool_piece_t *piece,
                                 mpool_free_list_t *list, const mpool_free_list_t *also)
{
    while (piece->after && (piece->after->list == list || piece->after->list == also)) {
        unlist(piece->after);
        absorb_next(piece);
    }
    while (piece->before && (piece->before->list == list || piece->before->list == also)) {
        piece = piece->before;
        unlist(piece);
        absorb_next(piece);
    }
    piece->freed_at = ++pieces->serial;
    enlist(piece, list);
    return piece;
}

mpool_piece_t *mpool_pieces_give(mpool_pieces_t *pieces, mpool_piece_t *piece,
                                 mpool_free_list_t *list, bool takes_ready)
{
    MPOOL_ASSERT(!piece->list && !piece->capture && !piece->users);
    if (piece->before)
        mpool_hash_remove(&pieces->by_address, &piece->by_address);
    pieces->live--;
    pieces->live_bytes -= piece->size;
    return merge_into(pieces, piece, list, takes_ready ? &pieces->ready : list);
}

/* Merging takes nothing more out of `from`, so the walk's next piece stays where it is. */
bool mpool_pieces_move(mpool_pieces_t *pieces, mpool_free_list_t *from, uint64_t up_to,
                       mpool_free_list_t *to)
{
    size_t count = from->count;
    for (unsigned bin = next_filled(from, 0); bin < MPOOL_PIECE_BINS;
         bin = next_filled(from, bin + 1)) {
        MPOOL_LIST_EACH (at, &from->bins[bin]) {
            if (piece_of(at)->freed_at <= up_to) {
                unlist(piece_of(at));
                merge_into(pieces, piece_of(at), to, &pieces->ready);
            }
        }
    }
    return from->count != count;
}

static void note_chunk(mpool_hash_link_t *link, void *chunks)
{
    mpool_piece_t *piece = (mpool_piece_t *)link;
    if (!piece->before)
        mpool_list_append(chunks, &piece->in_bin);
}

void mpool_pieces_destroy(mpool_pieces_t *pieces)
{
    mpool_list_t chunks = MPOOL_LIST_INIT(chunks);
    mpool_hash_each(&pieces->by_address, note_chunk, &chunks);
    mpool_hash_clear(&pieces->by_address);
    MPOOL_LIST_EACH (at, &chunks) {
        for (mpool_piece_t *piece = piece_of(at), *next = NULL; piece; piece = next) {
            next = piece->after;
            mpool_metadata_free(piece);
        }
    }
}
