// two_qps [wait | hang]: a small program to sweep. One QP sends a message to
// another. After a failure it exits; or first waits out a timeout of 30 s; or
// hangs beside a timer thread.
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { kPort = 1, kGid = 1, kBytes = 64, kTimeoutSeconds = 30 };

static const char* mode = "";
static struct ibv_cq* cq;

static time_t Seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

static void* Tick(void* unused) {
  while (usleep(100000) == 0) {
  }
  return unused;
}

static void Need(bool holds) {
  if (holds) return;
  if (strcmp(mode, "wait") == 0) {
    struct ibv_wc completion;
    for (const time_t end = Seconds() + kTimeoutSeconds; Seconds() < end;) {
      if (cq == NULL || ibv_poll_cq(cq, 1, &completion) < 0) usleep(1000);
    }
  } else if (strcmp(mode, "hang") == 0) {
    pthread_t timer;
    if (pthread_create(&timer, NULL, Tick, NULL) == 0) pause();
  }
  exit(3);
}

static void Connect(struct ibv_qp* qp, uint32_t peer, union ibv_gid gid) {
  struct ibv_qp_attr attr = {
      .qp_state = IBV_QPS_INIT,
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = peer,
      .ah_attr = {.grh = {.dgid = gid, .sgid_index = kGid, .hop_limit = 1},
                  .is_global = 1,
                  .port_num = kPort},
      .port_num = kPort,
      .timeout = 14,
      .retry_cnt = 7};
  Need(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                         IBV_QP_ACCESS_FLAGS) == 0);
  attr.qp_state = IBV_QPS_RTR;
  Need(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                         IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) ==
       0);
  attr.qp_state = IBV_QPS_RTS;
  Need(ibv_modify_qp(qp, &attr,
                     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
                         IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static void Exchange(struct ibv_qp* from, struct ibv_qp* to,
                     const struct ibv_mr* region) {
  const uintptr_t address = (uintptr_t)region->addr;
  struct ibv_sge source = {address, kBytes, region->lkey};
  struct ibv_sge target = {address + kBytes, kBytes, region->lkey};
  struct ibv_recv_wr receive = {.sg_list = &target, .num_sge = 1};
  struct ibv_send_wr send = {.sg_list = &source,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED};
  struct ibv_recv_wr* refused_receive;
  struct ibv_send_wr* refused_send;
  Need(ibv_post_recv(to, &receive, &refused_receive) == 0);
  Need(ibv_post_send(from, &send, &refused_send) == 0);
  for (int left = 2; left > 0;) {
    struct ibv_wc completion;
    const int count = ibv_poll_cq(cq, 1, &completion);
    Need(count == 0 || (count == 1 && completion.status == IBV_WC_SUCCESS));
    left -= count;
  }
}

int main(int argc, char** argv) {
  static char memory[2 * kBytes];
  if (argc > 1) mode = argv[1];
  struct ibv_device** list = ibv_get_device_list(NULL);
  Need(list != NULL && list[0] != NULL);
  struct ibv_context* context = ibv_open_device(list[0]);
  ibv_free_device_list(list);
  union ibv_gid gid;
  Need(context != NULL && ibv_query_gid(context, kPort, kGid, &gid) == 0);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  Need(pd != NULL);
  struct ibv_mr* region =
      ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
  Need(region != NULL);
  cq = ibv_create_cq(context, 4, NULL, NULL, 0);
  Need(cq != NULL);
  struct ibv_qp* qps[2];
  for (int i = 0; i < 2; ++i) {
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};
    qps[i] = ibv_create_qp(pd, &init);
    Need(qps[i] != NULL);
  }
  for (int i = 0; i < 2; ++i) Connect(qps[i], qps[1 - i]->qp_num, gid);
  Exchange(qps[0], qps[1], region);
  for (int i = 0; i < 2; ++i) Need(ibv_destroy_qp(qps[i]) == 0);
  Need(ibv_destroy_cq(cq) == 0);
  cq = NULL;
  Need(ibv_dereg_mr(region) == 0);
  Need(ibv_dealloc_pd(pd) == 0);
  Need(ibv_close_device(context) == 0);
}
