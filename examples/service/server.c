// A server that lends each client a registered buffer, until it disconnects.
// It has two bugs on its error paths, which docs/ci.md finds.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PORT = 7471, GREETING_SECONDS = 3, BUFFER_BYTES = 4096 };

struct session {
  struct session* next;
  struct rdma_cm_id* id;
  struct ibv_mr* mr;
  time_t deadline;  // 0 once it is established.
  bool closing;
  char buffer[BUFFER_BYTES];
};

static struct session* sessions;
static volatile sig_atomic_t stopping;

static void stop(int signal) { stopping = signal; }

// Whether all is released. What the NIC refuses is tried again later.
static bool release(struct session* session) {
  if (session->mr != NULL && ibv_dereg_mr(session->mr) != 0) return false;
  session->mr = NULL;
  if (session->id == NULL) return true;
  if (session->id->qp != NULL) rdma_destroy_qp(session->id);
  if (rdma_destroy_id(session->id) != 0) return false;
  session->id = NULL;
  return true;
}

static void open_session(struct rdma_cm_id* id) {
  struct session* session = calloc(1, sizeof *session);
  if (session == NULL) abort();
  *session = (struct session){
      .next = sessions, .id = id, .deadline = time(NULL) + GREETING_SECONDS};
  sessions = id->context = session;

  session->mr = ibv_reg_mr(id->pd, session->buffer, BUFFER_BYTES,
                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1}};
  if (session->mr == NULL || rdma_create_qp(id, NULL, &init) != 0) {
    session->mr = NULL;  // The first bug: it may have been registered.
    session->closing = true;
    return;
  }
  struct rdma_conn_param reply = {.private_data = &session->mr->rkey,
                                  .private_data_len = sizeof session->mr->rkey,
                                  .retry_count = 7};
  // The second bug: the session keeps its deadline.
  if (rdma_accept(id, &reply) != 0) release(session);
}

static void expire(struct session* session) {
  fprintf(stderr, "no greeting on port %d\n", session->id->port_num);
  session->closing = true;
}

static void run_timers(void) {
  for (struct session** link = &sessions; *link != NULL;) {
    struct session* session = *link;
    const bool late = session->deadline != 0 && time(NULL) > session->deadline;
    if (late && !session->closing) expire(session);
    if (session->closing && release(session)) {
      *link = session->next;
      free(session);
    } else {
      link = &session->next;
    }
  }
}

static void take_event(struct rdma_event_channel* channel) {
  struct rdma_cm_event* event;
  if (rdma_get_cm_event(channel, &event) != 0) return;
  const enum rdma_cm_event_type type = event->event;
  struct rdma_cm_id* id = event->id;
  struct session* session = id->context;
  rdma_ack_cm_event(event);
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    open_session(id);
  } else if (session == NULL) {
    stopping = true;  // The listener's device has gone.
  } else if (type == RDMA_CM_EVENT_ESTABLISHED) {
    session->deadline = 0;
  } else {
    session->closing = true;
  }
}

int main(void) {
  signal(SIGTERM, stop);
  struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(PORT)};
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* listener;
  if (channel == NULL || fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
      rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) != 0 ||
      rdma_bind_addr(listener, (struct sockaddr*)&any) != 0 ||
      rdma_listen(listener, 8) != 0) {
    perror("cannot listen");
    return 1;
  }
  while (!stopping) {
    struct pollfd events = {.fd = channel->fd, .events = POLLIN};
    if (poll(&events, 1, 1000) == 1) take_event(channel);
    run_timers();
  }
  return 0;
}
