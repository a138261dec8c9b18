// verbs SCENARIO: plain verbs code, correct or with one planted bug.
//
// It leaves uninitialised whatever the man pages let it, as real programs do.
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define REQUIRE(condition)                                           \
  do {                                                               \
    if (!(condition)) {                                              \
      fprintf(stderr, "line %d failed: %s\n", __LINE__, #condition); \
      exit(3);                                                       \
    }                                                                \
  } while (0)

enum { kBytes = 40000, kThreads = 4, kRounds = 50 };

// A QP that is connected to itself.
struct loop {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_comp_channel* channel;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
};

static void connect_to_itself(struct loop* loop) {
  const int access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  struct ibv_qp_attr attr;
  attr.qp_state = IBV_QPS_INIT;
  attr.pkey_index = 0;
  attr.port_num = 1;
  attr.qp_access_flags = access;
  REQUIRE(!ibv_modify_qp(
      loop->qp, &attr,
      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));

  struct ibv_port_attr port;
  union ibv_gid gid;
  REQUIRE(!ibv_query_port(loop->context, 1, &port));
  REQUIRE(!ibv_query_gid(loop->context, 1, 0, &gid));
  attr.qp_state = IBV_QPS_RTR;
  attr.path_mtu = port.active_mtu;
  attr.dest_qp_num = loop->qp->qp_num;
  attr.rq_psn = 0;
  attr.max_dest_rd_atomic = 1;
  attr.min_rnr_timer = 1;
  attr.ah_attr = (struct ibv_ah_attr){
      .grh = {.dgid = gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
  REQUIRE(!ibv_modify_qp(loop->qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                             IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));

  attr.qp_state = IBV_QPS_RTS;
  attr.sq_psn = 0;
  attr.timeout = 18;
  attr.retry_cnt = 7;
  attr.rnr_retry = 7;
  attr.max_rd_atomic = 1;
  REQUIRE(!ibv_modify_qp(loop->qp, &attr,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
                             IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC));

  struct ibv_qp_attr now;
  struct ibv_qp_init_attr init;
  REQUIRE(!ibv_query_qp(loop->qp, &now, IBV_QP_STATE, &init));
  REQUIRE(now.qp_state == IBV_QPS_RTS && init.send_cq == loop->cq);
}

static struct loop open_loop(void) {
  struct loop loop;
  struct ibv_device** devices = ibv_get_device_list(NULL);
  REQUIRE(devices && (loop.context = ibv_open_device(devices[0])));
  ibv_free_device_list(devices);
  REQUIRE(loop.pd = ibv_alloc_pd(loop.context));
  REQUIRE(loop.channel = ibv_create_comp_channel(loop.context));
  REQUIRE(loop.cq =
              ibv_create_cq(loop.context, 2 * kRounds, NULL, loop.channel, 0));
  struct ibv_qp_init_attr init = {.send_cq = loop.cq,
                                  .recv_cq = loop.cq,
                                  .cap = {kRounds, kRounds, 1, 1, 0},
                                  .qp_type = IBV_QPT_RC};
  REQUIRE(loop.qp = ibv_create_qp(loop.pd, &init));
  connect_to_itself(&loop);
  return loop;
}

static void close_loop(struct loop* loop) {
  REQUIRE(!ibv_destroy_qp(loop->qp) && !ibv_destroy_cq(loop->cq));
  REQUIRE(!ibv_destroy_comp_channel(loop->channel));
  REQUIRE(!ibv_dealloc_pd(loop->pd) && !ibv_close_device(loop->context));
}

static struct ibv_mr* new_buffer(struct loop* loop, int access) {
  struct ibv_mr* mr = ibv_reg_mr(loop->pd, malloc(kBytes), kBytes,
                                 IBV_ACCESS_LOCAL_WRITE | access);
  REQUIRE(mr);
  return mr;
}

static void delete_buffer(struct ibv_mr* mr) {
  void* bytes = mr->addr;
  REQUIRE(!ibv_dereg_mr(mr));
  free(bytes);
}

static void post_receive(struct loop* loop, struct ibv_mr* to) {
  struct ibv_sge sge = {(uintptr_t)to->addr, kBytes, to->lkey};
  struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1};
  struct ibv_recv_wr* bad;
  REQUIRE(!ibv_post_recv(loop->qp, &wr, &bad));
}

// `remote` is null for a send.
static void post(struct loop* loop, enum ibv_wr_opcode opcode,
                 struct ibv_mr* local, uint32_t length, struct ibv_mr* remote,
                 void* id) {
  struct ibv_sge sge = {(uintptr_t)local->addr, length, local->lkey};
  struct ibv_send_wr wr;
  struct ibv_send_wr* bad;
  wr.wr_id = (uintptr_t)id;
  wr.next = NULL;
  wr.sg_list = &sge;
  wr.num_sge = 1;
  wr.opcode = opcode;
  wr.send_flags = IBV_SEND_SIGNALED;
  if (remote) {
    wr.wr.rdma.remote_addr = (uintptr_t)remote->addr;
    wr.wr.rdma.rkey = remote->rkey;
  }
  REQUIRE(!ibv_post_send(loop->qp, &wr, &bad));
}

static struct ibv_wc complete(struct loop* loop) {
  struct ibv_wc wc;
  int count;
  while ((count = ibv_poll_cq(loop->cq, 1, &wc)) == 0) {
  }
  REQUIRE(count == 1 && wc.status == IBV_WC_SUCCESS);
  return wc;
}

static void require_filled(struct ibv_mr* mr, size_t length) {
  for (size_t i = 0; i < length; ++i) REQUIRE(((char*)mr->addr)[i] == 'x');
}

// Sends `length` bytes, of which the first `filled` have a value, and returns
// where they arrived.
static struct ibv_mr* transfer(struct loop* loop, uint32_t length,
                               size_t filled) {
  struct ibv_mr* from = new_buffer(loop, 0);
  struct ibv_mr* to = new_buffer(loop, 0);
  memset(from->addr, 'x', filled);
  REQUIRE(!ibv_req_notify_cq(loop->cq, 0));
  post_receive(loop, to);
  post(loop, IBV_WR_SEND, from, length, NULL, NULL);
  struct ibv_cq* cq;
  void* cq_context;
  REQUIRE(!ibv_get_cq_event(loop->channel, &cq, &cq_context));
  ibv_ack_cq_events(cq, 1);
  complete(loop);
  complete(loop);
  require_filled(to, filled);
  delete_buffer(from);
  return to;
}

static void* traffic(void* unused) {
  struct loop loop = open_loop();
  delete_buffer(transfer(&loop, 8, 8));
  delete_buffer(transfer(&loop, 500, 100));
  struct ibv_mr* received = transfer(&loop, kBytes, kBytes);
  struct ibv_mr* written =
      new_buffer(&loop, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
  struct ibv_mr* read = new_buffer(&loop, 0);
  post(&loop, IBV_WR_RDMA_WRITE, received, kBytes, written, NULL);
  complete(&loop);
  require_filled(written, kBytes);
  post(&loop, IBV_WR_RDMA_READ, read, kBytes, written, NULL);
  complete(&loop);
  require_filled(read, kBytes);
  delete_buffer(received);
  delete_buffer(written);
  delete_buffer(read);
  close_loop(&loop);
  return unused;
}

// Nothing of the program's orders these threads, not even their first verbs.
static void threads(void) {
  pthread_t all[kThreads];
  for (int i = 0; i < kThreads; ++i)
    pthread_create(&all[i], NULL, traffic, NULL);
  for (int i = 0; i < kThreads; ++i) pthread_join(all[i], NULL);
}

static void* free_what_completes(void* loop) {
  for (int i = 0; i < kRounds; ++i) {
    int* request = (int*)(uintptr_t)complete(loop).wr_id;
    REQUIRE(*request == i);
    free(request);
  }
  return NULL;
}

// One thread posts, and only the completion hands the request to another.
static void hand_over(void) {
  struct loop loop = open_loop();
  struct ibv_mr* from = new_buffer(&loop, 0);
  struct ibv_mr* to = new_buffer(&loop, IBV_ACCESS_REMOTE_WRITE);
  pthread_t poller;
  pthread_create(&poller, NULL, free_what_completes, &loop);
  for (int i = 0; i < kRounds; ++i) {
    int* request = malloc(sizeof *request);
    *request = i;
    post(&loop, IBV_WR_RDMA_WRITE, from, 8, to, request);
  }
  pthread_join(poller, NULL);
  delete_buffer(from);
  delete_buffer(to);
  close_loop(&loop);
}

static void* list_devices(void* done) {
  ibv_free_device_list(ibv_get_device_list(NULL));
  atomic_store_explicit((atomic_int*)done, 1, memory_order_relaxed);
  return NULL;
}

// The timer gets a number that the library used and closed in the other thread.
static void reuse_a_descriptor(void) {
  atomic_int done = 0;
  pthread_t other;
  pthread_create(&other, NULL, list_devices, &done);
  while (!atomic_load_explicit(&done, memory_order_relaxed)) {
  }
  const int timer = timerfd_create(CLOCK_MONOTONIC, 0);
  REQUIRE(timer >= 0 && close(timer) == 0);
  pthread_join(other, NULL);
}

// ---- The bugs.

static volatile int finished;

static void* count_traffic(void* unused) {
  traffic(NULL);
  finished = finished + 1;
  return unused;
}

// This thread calls no verb, which would take a lock that the other takes too.
static void race(void) {
  pthread_t other;
  pthread_create(&other, NULL, count_traffic, NULL);
  while (finished == 0) {
  }
  pthread_join(other, NULL);
}

static void read_at(size_t offset) {
  struct loop loop = open_loop();
  struct ibv_mr* to = transfer(&loop, 100, 100);
  if (((volatile char*)to->addr)[offset] == 'x') puts("a stray x");
  delete_buffer(to);
  close_loop(&loop);
}

static void leak(void) {
  struct loop loop = open_loop();
  for (int i = 0; i < 10; ++i) REQUIRE(!ibv_dereg_mr(transfer(&loop, 8, 8)));
  close_loop(&loop);
}

// No request names these buffers, so each one must count as leaked.
static void leak_unused(void) {
  struct loop loop = open_loop();
  for (int i = 0; i < 10; ++i) REQUIRE(!ibv_dereg_mr(new_buffer(&loop, 0)));
  close_loop(&loop);
}

static void free_a_posted_buffer(void) {
  struct loop loop = open_loop();
  struct ibv_mr* from = new_buffer(&loop, 0);
  struct ibv_mr* to = new_buffer(&loop, 0);
  post_receive(&loop, to);
  free(to->addr);
  post(&loop, IBV_WR_SEND, from, 1000, NULL, NULL);
  complete(&loop);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  const char* scenario = argv[1];
  if (!strcmp(scenario, "traffic"))
    traffic(NULL);
  else if (!strcmp(scenario, "threads"))
    threads();
  else if (!strcmp(scenario, "hand_over"))
    hand_over();
  else if (!strcmp(scenario, "descriptor"))
    reuse_a_descriptor();
  else if (!strcmp(scenario, "race"))
    race();
  else if (!strcmp(scenario, "beyond_byte_len"))
    read_at(100);
  else if (!strcmp(scenario, "overflow"))
    read_at(kBytes);
  else if (!strcmp(scenario, "leak"))
    leak();
  else if (!strcmp(scenario, "leak_unused"))
    leak_unused();
  else if (!strcmp(scenario, "dma_after_free"))
    free_a_posted_buffer();
  else
    REQUIRE(!"a known scenario");
  puts("reached the end");
  return 0;
}
