/* Real registrations on the test machine: ibv_reg_mr, and an RDMA write over Soft-RoCE. */
#include "../../examples/verbs_registrar.h"
#include "../support/releases.h"

#define GID_INDEX 1

static struct ibv_cq *completions;
static struct ibv_qp *queue;
static struct ibv_mr *source;

/* One queue pair, connected to itself. */
static void connect_queue(struct ibv_context *device)
{
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
                                .port_num = 1,
                                .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                .path_mtu = IBV_MTU_1024,
                                .dest_qp_num = queue->qp_num,
                                .ah_attr = {.is_global = 1,
                                            .port_num = 1,
                                            .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}},
                                .timeout = 20,
                                .retry_cnt = 7};
    EQUAL(ibv_query_gid(device, 1, GID_INDEX, &state.ah_attr.grh.dgid), 0);
    EQUAL(ibv_modify_qp(queue, &state,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          0);
    state.qp_state = IBV_QPS_RTR;
    EQUAL(ibv_modify_qp(queue, &state,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
          0);
    state.qp_state = IBV_QPS_RTS;
    EQUAL(ibv_modify_qp(queue, &state,
                        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
          0);
}

static mpool_registrar_t open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    REQUIRE(devices && devices[0]);
    struct ibv_context *device = ibv_open_device(devices[0]);
    struct ibv_pd *domain = ibv_alloc_pd(device);
    completions = ibv_create_cq(device, 4, NULL, NULL, 0);
    queue = ibv_create_qp(domain, &(struct ibv_qp_init_attr){.send_cq = completions,
                                                             .recv_cq = completions,
                                                             .cap = {4, 4, 1, 1, 0},
                                                             .qp_type = IBV_QPT_RC,
                                                             .sq_sig_all = 1});
    source = ibv_reg_mr(domain, map_pages(NULL, BUFFER), BUFFER, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(queue && source);
    connect_queue(device);
    return verbs_registrar(domain);
}

/* A write through a stale key succeeds too; the data just never shows. */
static bool receives_a_write(char *buffer, void *key)
{
    static int stamp;
    memset(source->addr, ++stamp, BUFFER);
    struct ibv_sge piece = {(uintptr_t)source->addr, BUFFER, source->lkey};
    struct ibv_send_wr write = {.sg_list = &piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .wr.rdma = {(uintptr_t)buffer, ((struct ibv_mr *)key)->rkey}};
    struct ibv_send_wr *refused = NULL;
    EQUAL(ibv_post_send(queue, &write, &refused), 0);
    struct ibv_wc done;
    while (ibv_poll_cq(completions, 1, &done) == 0)
        continue;
    EQUAL(done.status, IBV_WC_SUCCESS);
    return memcmp(buffer, source->addr, BUFFER) == 0;
}

TEST_EACH(after_a_release, release_case_count(), release_case_label)
{
    mpool_registrar_t registrar = open_device();
    check_release_case(_i, &registrar, receives_a_write);
}

TEST(a_registered_pool_of_hbw_receives_writes)
{
    mpool_registrar_t registrar = open_device();
    mpool_t *pool = new_pool("type=hbw");
    mpool_attachment_t *attachment = NULL;
    OK(mpool_attach(pool, &registrar, MPOOL_ACCESS_REMOTE_WRITE, &attachment));
    for (int i = 0; i < 40; i++) {
        char *block = must_alloc(pool, BUFFER);
        void *key = NULL;
        OK(mpool_attachment_key(attachment, block, &key));
        REQUIRE(receives_a_write(block, key));
    }
    OK(mpool_detach(attachment));
}
