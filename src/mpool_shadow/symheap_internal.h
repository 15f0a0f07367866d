/* A symmetric heap's shared state. */
#ifndef MPOOL_SHADOW_SYMHEAP_INTERNAL_H
#define MPOOL_SHADOW_SYMHEAP_INTERNAL_H

#include "base/pool.h"
#include "mpool_shadow/segment.h"

#include <pthread.h>

typedef struct {
    _Atomic(void *) key; /* NULL until first use */
    uint64_t base;
} mpool_peer_t;

/* What a peer needs of this process. */
typedef struct {
    uint64_t base;
    char key[];
} mpool_card_t;

/* What one process says in a round of comparison. */
#define MPOOL_WORDS 10
typedef struct {
    uint64_t words[MPOOL_WORDS];
} mpool_statement_t;

struct mpool_symheap {
    char *base;
    size_t size, alignment;
    mpool_peer_t *peers; /* only the pages of peers in use are ever touched */
    mpool_team_t team;
    mpool_t *pool;
    mpool_statement_t *statements; /* one for each process, in checking mode */

    mpool_card_t *own_card; /* NULL without UCX memory */
    size_t own_card_size, card_capacity;
    pthread_mutex_t lock; /* guards what follows, and unpacking */
    char *cards;          /* every process's, or room for one that is fetched */
    int *unpacked;
    size_t unpacked_count;
};

/* In checking mode, answers and so fails the others' calls until they all destroy the heap too. */
mpool_status_t mpool_symheap_await_destroy(mpool_symheap_t *heap);

mpool_status_t mpool_team_barrier(const mpool_team_t *team);
mpool_status_t mpool_team_allgather(const mpool_team_t *team, const void *mine, void *all,
                                    size_t size);

#endif
