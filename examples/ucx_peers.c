#include "ucx_peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ADDRESS_MAX 2048

ucp_context_h peers_context;
ucp_worker_h peers_worker;
static char (*addresses)[ADDRESS_MAX];
static ucp_ep_h *endpoints;

static void insist(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "UCX: %s\n", ucs_status_string(status));
        exit(1);
    }
}

void peers_progress(void)
{
    if (peers_worker)
        ucp_worker_progress(peers_worker);
}

static void wait_for(ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
            peers_progress();
        ucp_request_free(request);
    }
    insist(status);
}

static void *endpoint(void *unused, int rank)
{
    (void)unused;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (void *)addresses[rank]};
    if (!endpoints[rank])
        insist(ucp_ep_create(peers_worker, &params, &endpoints[rank]));
    return endpoints[rank];
}

void peers_open(mpool_team_t *team)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
    insist(ucp_init(&params, NULL, &peers_context));
    insist(ucp_worker_create(peers_context, &(ucp_worker_params_t){0}, &peers_worker));
    ucp_address_t *address = NULL;
    size_t length = 0;
    insist(ucp_worker_get_address(peers_worker, &address, &length));
    addresses = calloc((size_t)team->size, sizeof *addresses);
    endpoints = calloc((size_t)team->size, sizeof(ucp_ep_h));
    insist(addresses && endpoints && length <= ADDRESS_MAX ? UCS_OK : UCS_ERR_NO_MEMORY);
    char padded[ADDRESS_MAX] = "";
    memcpy(padded, address, length);
    ucp_worker_release_address(peers_worker, address);
    team->allgather(team->arg, padded, addresses, sizeof padded);
    team->endpoint = endpoint;
}

void peers_close(const mpool_team_t *team)
{
    for (int rank = 0; rank < team->size; rank++) {
        if (endpoints[rank])
            wait_for(ucp_ep_close_nbx(endpoints[rank], &(ucp_request_param_t){0}));
    }
    team->barrier(team->arg);
    ucp_worker_destroy(peers_worker);
    peers_worker = NULL;
    ucp_cleanup(peers_context);
    free(addresses);
    free(endpoints);
}

typedef struct {
    uint64_t address;
    void *key;
} remote_t;

static remote_t remote(mpool_symheap_t *heap, const void *local, int rank)
{
    remote_t found = {0};
    if (mpool_symheap_remote(heap, local, rank, &found.address, &found.key) != MPOOL_OK) {
        fprintf(stderr, "%s\n", mpool_last_error());
        exit(1);
    }
    return found;
}

void peers_put(mpool_symheap_t *heap, int rank, void *to, const void *from, size_t size)
{
    remote_t target = remote(heap, to, rank);
    wait_for(ucp_put_nbx(endpoints[rank], from, size, target.address, target.key,
                         &(ucp_request_param_t){0}));
}

void peers_get(mpool_symheap_t *heap, int rank, void *to, const void *from, size_t size)
{
    remote_t source = remote(heap, from, rank);
    wait_for(ucp_get_nbx(endpoints[rank], to, size, source.address, source.key,
                         &(ucp_request_param_t){0}));
}

uint64_t peers_compare_swap(mpool_symheap_t *heap, int rank, uint64_t *word, uint64_t expected,
                            uint64_t wanted)
{
    remote_t target = remote(heap, word, rank);
    ucp_request_param_t params = {.op_attr_mask =
                                      UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                  .datatype = ucp_dt_make_contig(sizeof *word),
                                  .reply_buffer = &wanted};
    wait_for(ucp_atomic_op_nbx(endpoints[rank], UCP_ATOMIC_OP_CSWAP, &expected, 1, target.address,
                               target.key, &params));
    return wanted;
}

void peers_flush(void)
{
    wait_for(ucp_worker_flush_nbx(peers_worker, &(ucp_request_param_t){0}));
}
