#include "examples/rdma_cm/greeter.h"

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <unistd.h>

enum { TIMEOUT_MS = 1000 };

struct side {
  struct rdma_addrinfo* address;
  struct rdma_event_channel* channel;
  struct rdma_cm_id* listener;
  struct rdma_cm_id* id;
  struct ibv_mr* mr;
  bool established;
};

// Whether the next event is `wanted`. A request brings the server its id.
static bool await_event(struct side* side, enum rdma_cm_event_type wanted) {
  struct pollfd channel = {.fd = side->channel->fd, .events = POLLIN};
  struct rdma_cm_event* event;
  if (poll(&channel, 1, TIMEOUT_MS) != 1 ||
      rdma_get_cm_event(side->channel, &event) != 0) {
    return false;
  }
  const enum rdma_cm_event_type type = event->event;
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) side->id = event->id;
  if (type == RDMA_CM_EVENT_ESTABLISHED) side->established = true;
  rdma_ack_cm_event(event);
  return type == wanted;
}

static bool await_completion(struct ibv_cq* cq) {
  struct ibv_wc wc;
  for (int waited = 0; waited < TIMEOUT_MS; waited += 10) {
    const int count = ibv_poll_cq(cq, 1, &wc);
    if (count != 0) return count == 1 && wc.status == IBV_WC_SUCCESS;
    usleep(10 * 1000);
  }
  return false;
}

// With no `host`, the id is for listening.
static bool open_id(struct side* side, const char* host, const char* port,
                    struct rdma_cm_id** id) {
  const struct rdma_addrinfo hints = {.ai_flags = host ? 0 : RAI_PASSIVE,
                                      .ai_family = AF_INET,
                                      .ai_port_space = RDMA_PS_TCP};
  if (rdma_getaddrinfo(host, port, &hints, &side->address) != 0) return false;
  side->channel = rdma_create_event_channel();
  // librdmacm discards a request that it cannot set up, and reads on. So a
  // blocking read could wait for ever, even after poll.
  return side->channel && fcntl(side->channel->fd, F_SETFL, O_NONBLOCK) == 0 &&
         rdma_create_id(side->channel, id, NULL, RDMA_PS_TCP) == 0;
}

static bool make_qp(struct side* side, char* greeting) {
  struct ibv_qp_init_attr attr = {.cap = {.max_send_wr = 1,
                                          .max_recv_wr = 1,
                                          .max_send_sge = 1,
                                          .max_recv_sge = 1},
                                  .qp_type = IBV_QPT_RC,
                                  .sq_sig_all = 1};
  if (rdma_create_qp(side->id, NULL, &attr) != 0) return false;
  side->mr = rdma_reg_msgs(side->id, greeting, GREETING_SIZE);
  return side->mr != NULL;
}

static void close_side(struct side* side) {
#ifdef PLANTED_BUG
  // Wrong: the id of a request is the server's to destroy, connected or not.
  if (side->listener && !side->established) side->id = NULL;
#endif
  if (side->id) {
    if (side->established) rdma_disconnect(side->id);
    if (side->id->qp) rdma_destroy_qp(side->id);
    // The region goes before the id, which takes librdmacm's PD with it.
    for (int tries = 0; side->mr && tries < 5; ++tries) {
      if (rdma_dereg_mr(side->mr) == 0) side->mr = NULL;
    }
    rdma_destroy_id(side->id);
  }
  if (side->listener) rdma_destroy_id(side->listener);
  if (side->channel) rdma_destroy_event_channel(side->channel);
  rdma_freeaddrinfo(side->address);
}

bool greeter_receive(const char* port, char greeting[GREETING_SIZE]) {
  struct side side = {0};
  const bool received =
      open_id(&side, NULL, port, &side.listener) &&
      rdma_bind_addr(side.listener, side.address->ai_src_addr) == 0 &&
      rdma_listen(side.listener, 1) == 0 &&
      await_event(&side, RDMA_CM_EVENT_CONNECT_REQUEST) &&
      make_qp(&side, greeting) &&
      rdma_post_recv(side.id, NULL, greeting, GREETING_SIZE, side.mr) == 0 &&
      rdma_accept(side.id, NULL) == 0 &&
      await_event(&side, RDMA_CM_EVENT_ESTABLISHED) &&
      await_completion(side.id->recv_cq);
  // The client hangs up once it knows that the message has arrived.
  if (received) await_event(&side, RDMA_CM_EVENT_DISCONNECTED);
  close_side(&side);
  return received;
}

bool greeter_send(const char* host, const char* port,
                  char greeting[GREETING_SIZE]) {
  struct side side = {0};
  const bool sent =
      open_id(&side, host, port, &side.id) &&
      rdma_resolve_addr(side.id, NULL, side.address->ai_dst_addr, TIMEOUT_MS) ==
          0 &&
      await_event(&side, RDMA_CM_EVENT_ADDR_RESOLVED) &&
      rdma_resolve_route(side.id, TIMEOUT_MS) == 0 &&
      await_event(&side, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
      make_qp(&side, greeting) && rdma_connect(side.id, NULL) == 0 &&
      await_event(&side, RDMA_CM_EVENT_ESTABLISHED) &&
      rdma_post_send(side.id, NULL, greeting, GREETING_SIZE, side.mr, 0) == 0 &&
      await_completion(side.id->send_cq);
  close_side(&side);
  return sent;
}
