#include "examples/plain_verbs/link.h"

#include <time.h>
#include <unistd.h>

enum { PORT = 1, GID_INDEX = 1, PATIENCE_SECONDS = 2, CLOSE_ATTEMPTS = 10 };

bool link_open(struct link* link) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  if (!devices) return false;
  if (devices[0]) link->context = ibv_open_device(devices[0]);
  ibv_free_device_list(devices);
  if (!link->context) return false;
  if (ibv_query_gid(link->context, PORT, GID_INDEX, &link->address.gid))
    return false;

  link->pd = ibv_alloc_pd(link->context);
  if (!link->pd) return false;
  link->mr = ibv_reg_mr(link->pd, link->message, sizeof link->message,
                        IBV_ACCESS_LOCAL_WRITE);
  link->cq = ibv_create_cq(link->context, 4, NULL, NULL, 0);
  if (!link->mr || !link->cq) return false;
  struct ibv_qp_init_attr init = {
      .send_cq = link->cq,
      .recv_cq = link->cq,
      .cap = {.max_send_wr = 1,
              .max_recv_wr = 1,
              .max_send_sge = 1,
              .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC,
  };
  link->qp = ibv_create_qp(link->pd, &init);
  if (!link->qp) return false;
  link->address.qp_num = link->qp->qp_num;
  return true;
}

static bool move(struct link* link, struct ibv_qp_attr* attr,
                 enum ibv_qp_state state, int mask) {
  attr->qp_state = state;
  return !ibv_modify_qp(link->qp, attr, IBV_QP_STATE | mask);
}

bool link_connect(struct link* link, const struct link_address* peer) {
  struct ibv_qp_attr attr = {
      .port_num = PORT,
      .ah_attr = {.is_global = 1,
                  .port_num = PORT,
                  .grh = {.dgid = peer->gid,
                          .sgid_index = GID_INDEX,
                          .hop_limit = 64}},
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = peer->qp_num,
      .min_rnr_timer = 12,
      .timeout = 14,
      .retry_cnt = 6,
      .rnr_retry = 6,
  };
  return move(link, &attr, IBV_QPS_INIT,
              IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) &&
         move(link, &attr, IBV_QPS_RTR,
              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
         move(link, &attr, IBV_QPS_RTS,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static bool await_completion(struct link* link) {
  const time_t deadline = time(NULL) + PATIENCE_SECONDS;
  struct ibv_wc wc;
  int count = 0;
  while (count == 0 && time(NULL) < deadline)
    count = ibv_poll_cq(link->cq, 1, &wc);
  return count == 1 && wc.status == IBV_WC_SUCCESS;
}

static struct ibv_sge whole_message(const struct link* link) {
  return (struct ibv_sge){(uintptr_t)link->message, sizeof link->message,
                          link->mr->lkey};
}

bool link_send(struct link* link) {
  struct ibv_sge entry = whole_message(link);
  struct ibv_send_wr wr = {.sg_list = &entry,
                           .num_sge = 1,
                           .opcode = IBV_WR_SEND,
                           .send_flags = IBV_SEND_SIGNALED};
  struct ibv_send_wr* bad;
  return !ibv_post_send(link->qp, &wr, &bad) && await_completion(link);
}

bool link_receive(struct link* link) {
  struct ibv_sge entry = whole_message(link);
  struct ibv_recv_wr wr = {.sg_list = &entry, .num_sge = 1};
  struct ibv_recv_wr* bad;
  return !ibv_post_recv(link->qp, &wr, &bad) && await_completion(link);
}

// Children go before their parents, and a handle is kept until its destroy
// succeeds.
bool link_close(struct link* link) {
  for (int attempt = 0; link->context && attempt < CLOSE_ATTEMPTS; ++attempt) {
    if (attempt > 0) usleep(10000);
    if (link->qp && !ibv_destroy_qp(link->qp)) link->qp = NULL;
    if (link->cq && !ibv_destroy_cq(link->cq)) link->cq = NULL;
    if (link->mr && !ibv_dereg_mr(link->mr)) link->mr = NULL;
    if (link->pd && !ibv_dealloc_pd(link->pd)) link->pd = NULL;
    if (link->cq || link->pd) continue;
    if (!ibv_close_device(link->context)) link->context = NULL;
  }
  return !link->context;
}
