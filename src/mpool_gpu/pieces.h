/*
 * Stream-ordered blocks. A chunk is one block of the heap, cut into pieces that are live or in a
 * free list. Neighbours in one list merge. This is bookkeeping alone, under the caller's lock.
 */
#ifndef MPOOL_GPU_PIECES_H
#define MPOOL_GPU_PIECES_H

#include "util/hash.h"
#include "util/list.h"

/* Four for each power of two. */
#define MPOOL_PIECE_BINS 256U

typedef struct {
    mpool_list_t bins[MPOOL_PIECE_BINS];
    uint64_t filled[MPOOL_PIECE_BINS / 64];
    size_t count;
} mpool_free_list_t;

typedef struct mpool_piece {
    mpool_hash_link_t by_address; /* while it is live, or starts its chunk */
    mpool_list_t in_bin;
    struct mpool_piece *before, *after; /* in its chunk */
    char *base;
    size_t size, align;
    mpool_free_list_t *list;       /* NULL while it is live */
    uint64_t freed_at;             /* a serial number: the newest of what merged into it */
    struct mpool_capture *capture; /* whose graph uses it while it is live */
    struct mpool_user *users;      /* other streams that do */
    bool is_lent;
} mpool_piece_t;

typedef struct {
    mpool_hash_t by_address;
    mpool_free_list_t ready; /* of which no work is left */
    uint64_t serial;
    uint64_t chunks, chunk_bytes, live, live_bytes, peak_chunk_bytes, peak_live_bytes;
} mpool_pieces_t;

void mpool_free_list_init(mpool_free_list_t *list);

/* About the smallest that holds so much, or any for size 0; or NULL. */
mpool_piece_t *mpool_free_list_find(const mpool_free_list_t *list, size_t size, size_t align);

/* A new chunk, as one live piece; NULL if there is no memory for its record. */
mpool_piece_t *mpool_pieces_add_chunk(mpool_pieces_t *pieces, void *base, size_t size,
                                      size_t align);

/* Forgets a chunk that is one free piece. */
void mpool_pieces_remove_chunk(mpool_pieces_t *pieces, mpool_piece_t *piece);

/* The live piece or the chunk that starts there, or NULL. */
mpool_piece_t *mpool_pieces_at(const mpool_pieces_t *pieces, const void *address);

/* Makes part of a free piece live; NULL if there is no memory for the records. */
mpool_piece_t *mpool_pieces_take(mpool_pieces_t *pieces, mpool_piece_t *piece, size_t size,
                                 size_t align);

/* Frees a live piece. With `takes_ready`, neighbours in the ready list join it too. */
mpool_piece_t *mpool_pieces_give(mpool_pieces_t *pieces, mpool_piece_t *piece,
                                 mpool_free_list_t *list, bool takes_ready);

/* Moves the pieces that were freed up to a serial number; true if there was one. */
bool mpool_pieces_move(mpool_pieces_t *pieces, mpool_free_list_t *from, uint64_t up_to,
                       mpool_free_list_t *to);

/* Frees every record. The chunks stay the heap's. */
void mpool_pieces_destroy(mpool_pieces_t *pieces);

#endif
