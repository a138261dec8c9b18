// Programs that rely on what libibverbs, the kernel and the protocol promise. A
// finding in one of them is false.
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/search/support.h"

enum { QKEY = 0x51 };

static void promised(bool holds) {
  if (!holds) abort();
}

static struct ibv_qp* ready_ud_qp(struct ibv_pd* pd, struct ibv_cq* cq) {
  struct ibv_qp_init_attr init = {
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
  struct ibv_qp* qp = ibv_create_qp(pd, &init);
  need(qp != NULL);
  const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0,
                       IBV_QP_SQ_PSN};
  for (int step = 0; step < 3; ++step) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT + step, .qkey = QKEY, .port_num = 1};
    need(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]) == 0);
  }
  return qp;
}

static enum ibv_wc_status next_status(struct ibv_comp_channel* channel) {
  need(poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 300) == 1);
  struct ibv_cq* cq;
  void* context;
  int interruptions = 0;
  while (ibv_get_cq_event(channel, &cq, &context) != 0) {
    need(errno == EINTR);
    promised(++interruptions < 10);
  }
  ibv_ack_cq_events(cq, 1);
  struct ibv_wc wc;
  need(ibv_poll_cq(cq, 1, &wc) == 1);
  return wc.status;
}

static void datagram(const char* unused) {
  (void)unused;
  struct ibv_context* context = open_first_device();
  struct ibv_ah_attr route = {
      .grh.hop_limit = 1, .is_global = 1, .port_num = 1};
  if (ibv_query_gid(context, 1, 0, &route.grh.dgid) != 0) {
    promised(errno != ENODATA);
    need(false);
  }
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_comp_channel* channel = ibv_create_comp_channel(context);
  need(pd != NULL && channel != NULL);
  struct ibv_cq* cq = ibv_create_cq(context, 2, NULL, channel, 0);
  struct ibv_ah* ah = ibv_create_ah(pd, &route);
  need(cq != NULL && ah != NULL && ibv_req_notify_cq(cq, 0) == 0);
  struct ibv_qp* qp = ready_ud_qp(pd, cq);
  struct ibv_send_wr* refused;
  struct ibv_send_wr send = {.opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.ud = {ah, qp->qp_num, QKEY}};
  need(ibv_post_send(qp, &send, &refused) == 0);
  // Nobody answers a datagram.
  const enum ibv_wc_status status = next_status(channel);
  promised(status != IBV_WC_RETRY_EXC_ERR &&
           status != IBV_WC_RNR_RETRY_EXC_ERR && status != IBV_WC_REM_OP_ERR &&
           status != IBV_WC_REM_ACCESS_ERR && status != IBV_WC_REM_INV_REQ_ERR);
  need(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0);
  promised(ibv_destroy_comp_channel(channel) != EBUSY);
  promised(ibv_close_device(context) == 0);
}

static void open_and_close(const char* unused) {
  (void)unused;
  ibv_close_device(open_first_device());
}

// After a fault it retries, for as long as the real clock of /proc says, and so
// stands for a program on a slow machine.
static void gives_up_slowly(const char* seconds) {
  struct ibv_context* context = open_first_device();
  if (ibv_alloc_pd(context) != NULL) return;
  double first = 0;
  for (double now = 0; now - first < strtod(seconds, NULL); sleep(1)) {
    FILE* uptime = fopen("/proc/uptime", "r");
    char text[32];
    need(uptime != NULL && fgets(text, sizeof text, uptime) != NULL);
    fclose(uptime);
    now = strtod(text, NULL);
    if (first == 0) first = now;
    struct ibv_comp_channel* progress = ibv_create_comp_channel(context);
    need(progress != NULL && ibv_destroy_comp_channel(progress) == 0);
  }
}

static void* tick(void* unused) {
  while (sleep(1) == 0) continue;
  return unused;
}

// Blocks in the connection manager, whose own timeouts end the waits.
static void first_peer(const char* side) {
  const bool serves = strcmp(side, "server") == 0;
  struct rdma_addrinfo hints = {.ai_flags = serves ? RAI_PASSIVE : 0,
                                .ai_port_space = RDMA_PS_TCP};
  struct rdma_addrinfo* address;
  struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1}};
  struct rdma_cm_id* id;
  need(rdma_getaddrinfo("127.0.0.1", "7472", &hints, &address) == 0 &&
       rdma_create_ep(&id, address, NULL, &init) == 0);
  rdma_freeaddrinfo(address);
  if (!serves) return need(rdma_connect(id, NULL) == 0);
  pthread_t ticker;
  struct rdma_cm_id* peer;
  need(pthread_create(&ticker, NULL, tick, NULL) == 0 &&
       rdma_listen(id, 1) == 0 && rdma_get_request(id, &peer) == 0 &&
       rdma_accept(peer, NULL) == 0);
}

static void* await_event(void* context) {
  struct ibv_async_event event;
  need(ibv_get_async_event(context, &event) != 0);
  return NULL;
}

// These two wait for so many seconds. With 0 they wait for good, and hang.
static void wait_in_recv(const char* seconds) {
  pthread_t reader;
  need(pthread_create(&reader, NULL, await_event, open_first_device()) == 0);
  const struct timeval limit = {.tv_sec = strtol(seconds, NULL, 10)};
  int ends[2];
  char byte;
  need(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
       setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
  need(recv(ends[0], &byte, 1, 0) < 0 && errno == EAGAIN);  // @recv
}

static void wait_in_select(const char* seconds) {
  const int fd = open_first_device()->async_fd;
  struct timeval limit = {.tv_sec = strtol(seconds, NULL, 10)};
  struct timeval* const timeout = limit.tv_sec != 0 ? &limit : NULL;
  fd_set readable;
  FD_ZERO(&readable);
  FD_SET(fd, &readable);
  need(select(fd + 1, &readable, NULL, NULL, timeout) == 0);  // @select
}

int main(int argc, char** argv) {
  const struct mode modes[] = {{"datagram", datagram},
                               {"close", open_and_close},
                               {"slow", gives_up_slowly},
                               {"first-peer", first_peer},
                               {"recv", wait_in_recv},
                               {"select", wait_in_select},
                               {NULL, NULL}};
  return run_mode(modes, argc, argv);
}
