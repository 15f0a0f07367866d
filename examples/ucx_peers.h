/* What a small runtime needs of UCX: a context, a worker, endpoints, and blocking operations. */
#ifndef UCX_PEERS_H
#define UCX_PEERS_H

#include <mpool/symheap.h>
#include <ucp/api/ucp.h>

extern ucp_context_h peers_context;
extern ucp_worker_h peers_worker;

/* Collective. It sets the team's `endpoint`; the team's waiting must call peers_progress(). */
void peers_open(mpool_team_t *team);
void peers_close(const mpool_team_t *team);
void peers_progress(void);

/* Each takes a local address in the heap, and means the peer's. A put lands at the next flush. */
void peers_put(mpool_symheap_t *heap, int rank, void *to, const void *from, size_t size);
void peers_get(mpool_symheap_t *heap, int rank, void *to, const void *from, size_t size);
uint64_t peers_compare_swap(mpool_symheap_t *heap, int rank, uint64_t *word, uint64_t expected,
                            uint64_t wanted);
void peers_flush(void);

#endif
