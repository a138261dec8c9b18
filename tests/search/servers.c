// Servers for examples/service/client.c. Each keeps a region for a connection.
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <unistd.h>

#include "tests/search/support.h"

enum { PORT = 7471, POOL = 5 };

enum habit {
  CORRECT,
  FORGETS_REGIONS,
  KEEPS_A_FEW,       // The regions of its last few clients.
  SERVES_ONE,        // And exits.
  IGNORES_REFUSALS,  // Of dereg_mr.
  STUCK_AFTER_FAULT,
  DEAF_AFTER_FAULT,  // A failed reg_mr makes it reject everybody.
};

static char page[4096];

static void accept_client(struct rdma_cm_id* id, enum habit habit) {
  static bool deaf;
  // That of librdmacm goes with the last connection, which a region may
  // outlast.
  static struct ibv_pd* pd;
  if (pd == NULL) pd = ibv_alloc_pd(id->verbs);
  need(pd != NULL);
  id->context = ibv_reg_mr(pd, page, sizeof page, 0);                 // @region
  while (id->context == NULL && habit == STUCK_AFTER_FAULT) pause();  // @stuck
  deaf |= id->context == NULL && habit == DEAF_AFTER_FAULT;
  struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1}};
  if (!deaf && id->context != NULL && rdma_create_qp(id, NULL, &init) == 0 &&
      rdma_accept(id, NULL) == 0) {
    return;
  }
  if (id->context != NULL) need(ibv_dereg_mr(id->context) == 0);
  if (id->qp != NULL) rdma_destroy_qp(id);
  need(rdma_destroy_id(id) == 0);
}

static void see_client_out(struct rdma_cm_id* id, enum habit habit) {
  static struct ibv_mr* pool[POOL];
  static int clients;
  struct ibv_mr* region = id->context;
  if (habit == KEEPS_A_FEW) {
    region = pool[clients % POOL];
    pool[clients++ % POOL] = id->context;
  }
  if (region != NULL && habit != FORGETS_REGIONS) {
    need(ibv_dereg_mr(region) == 0 || habit == IGNORES_REFUSALS);
  }
  rdma_destroy_qp(id);
  need(rdma_destroy_id(id) == 0);
  if (habit == SERVES_ONE) exit(0);
}

static void serve(enum habit habit, uint16_t port) {
  struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* listener;
  need(channel != NULL &&
       rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0 &&
       rdma_bind_addr(listener, (struct sockaddr*)&any) == 0 &&
       rdma_listen(listener, 8) == 0);
  while (true) {
    struct rdma_cm_event* event;
    if (rdma_get_cm_event(channel, &event) != 0) continue;
    const struct rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    need(copy.id != listener);
    if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      accept_client(copy.id, habit);
    } else if (copy.event != RDMA_CM_EVENT_ESTABLISHED) {
      see_client_out(copy.id, habit);
    }
  }
}

static void crash(int signal) { *(volatile int*)(intptr_t)signal = 0; }

int main(int argc, char** argv) {
  const char* const habit = argc > 1 ? argv[1] : "";
  if (strcmp(habit, "forgets") == 0) serve(FORGETS_REGIONS, PORT);
  if (strcmp(habit, "pools") == 0) serve(KEEPS_A_FEW, PORT);
  if (strcmp(habit, "one") == 0) serve(SERVES_ONE, PORT);
  if (strcmp(habit, "ignores") == 0) serve(IGNORES_REFUSALS, PORT);
  if (strcmp(habit, "stuck") == 0) {
    signal(SIGTERM, SIG_IGN);
    serve(STUCK_AFTER_FAULT, PORT);
  }
  if (strcmp(habit, "deaf") == 0) serve(DEAF_AFTER_FAULT, PORT);
  if (strcmp(habit, "elsewhere") == 0) serve(CORRECT, PORT + 1);
  if (strcmp(habit, "crashes-at-term") == 0) signal(SIGTERM, crash);
  if (strcmp(habit, "needs-clean-exit") == 0) {
    // A lock file that only a kill leaves behind for the next start.
    if (open(argv[2], O_CREAT | O_EXCL | O_WRONLY, 0600) < 0) abort();  // @lock
  }
  serve(CORRECT, PORT);
}
