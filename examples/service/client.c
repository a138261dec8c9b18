// Connects to server.c on this machine, and disconnects. Exits with 1 if it
// cannot.
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>

enum { PORT = 7471, TIMEOUT_MS = 1000 };

static bool await_event(struct rdma_cm_id* id, enum rdma_cm_event_type wanted) {
  struct pollfd events = {.fd = id->channel->fd, .events = POLLIN};
  struct rdma_cm_event* event;
  if (poll(&events, 1, TIMEOUT_MS) != 1 ||
      rdma_get_cm_event(id->channel, &event) != 0) {
    return false;
  }
  const bool arrived = event->event == wanted;
  rdma_ack_cm_event(event);
  return arrived;
}

int main(void) {
  struct sockaddr_in server = {.sin_family = AF_INET,
                               .sin_port = htons(PORT),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1}};
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id;
  if (channel == NULL || fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
      rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) != 0 ||
      rdma_resolve_addr(id, NULL, (struct sockaddr*)&server, TIMEOUT_MS) != 0 ||
      !await_event(id, RDMA_CM_EVENT_ADDR_RESOLVED) ||
      rdma_resolve_route(id, TIMEOUT_MS) != 0 ||
      !await_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED) ||
      rdma_create_qp(id, NULL, &init) != 0 || rdma_connect(id, NULL) != 0 ||
      !await_event(id, RDMA_CM_EVENT_ESTABLISHED) || rdma_disconnect(id) != 0) {
    fputs("cannot connect\n", stderr);
    return 1;
  }
  return 0;
}
