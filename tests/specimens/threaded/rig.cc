#include "tests/specimens/threaded/rig.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>
#include <utility>

namespace faultline::races {
namespace {

constexpr uint32_t kMessageBytes = 64;
constexpr int kResolveMs = 2000;

// Static, so that they outlive a region which refuses to be deregistered.
struct {
  char sent[kMessageBytes];
  char received[kMessageBytes];
} buffers;

bool AwaitReadable(int fd, const Flag* stop,
                   std::chrono::milliseconds limit = kPatience) {
  pollfd fds[] = {{.fd = fd, .events = POLLIN},
                  {.fd = stop != nullptr ? stop->fd() : -1, .events = POLLIN}};
  return poll(fds, 2, static_cast<int>(limit.count())) > 0 &&
         fds[0].revents != 0;
}

}  // namespace

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "races: assertion failed: %s\n", what);
  std::abort();
}

Flag::Flag() : fd_(eventfd(0, EFD_CLOEXEC)) { Require(fd_ >= 0, "eventfd"); }

Flag::~Flag() { close(fd_); }

void Flag::Raise() {
  raised_ = true;
  eventfd_write(fd_, 1);
}

bool Flag::Await(std::chrono::milliseconds limit) const {
  return AwaitReadable(fd_, nullptr, limit);
}

bool Peer::Tell(uint64_t word) const {
  return send(socket_, &word, sizeof word, MSG_NOSIGNAL) == sizeof word;
}

std::optional<uint64_t> Peer::Hear() const {
  uint64_t word = 0;
  if (recv(socket_, &word, sizeof word, 0) != sizeof word) return std::nullopt;
  return word;
}

void Peer::AwaitExit() const {
  while (Hear()) {
  }
}

std::optional<ibv_wc> Queue::Next(const Flag* stop) const {
  bool armed = false;
  while (true) {
    const bool stopping = stop != nullptr && stop->raised();
    ibv_wc wc;
    const int polled = ibv_poll_cq(cq, 1, &wc);
    if (polled == 1 && wc.status == IBV_WC_SUCCESS) return wc;
    if (polled != 0 || stopping) return std::nullopt;
    if (!armed) {
      if (ibv_req_notify_cq(cq, 0) != 0) return std::nullopt;
      armed = true;
    } else if (AwaitReadable(channel->fd, stop)) {
      ibv_cq* source = nullptr;
      void* context = nullptr;
      if (ibv_get_cq_event(channel, &source, &context) != 0) {
        return std::nullopt;
      }
      ibv_ack_cq_events(source, 1);
      armed = false;
    } else if (stop == nullptr || !stop->raised()) {
      return std::nullopt;
    }
  }
}

bool Connection::Open() {
  return Prepare() && PostReceive() && Offer() &&
         AwaitEvent(RDMA_CM_EVENT_ESTABLISHED);
}

bool Connection::Prepare() {
  events_ = rdma_create_event_channel();
  if (events_ == nullptr) return false;
  // Readable is no promise: librdmacm drops a request that it cannot take.
  fcntl(events_->fd, F_SETFL, O_NONBLOCK);
  if (!(peer_.is_client() ? AwaitRequest() : Resolve())) return false;
  pd_ = ibv_alloc_pd(id_->verbs);
  if (pd_ == nullptr) return false;
  mr_ = ibv_reg_mr(pd_, &buffers, sizeof buffers,
                   unsigned{IBV_ACCESS_LOCAL_WRITE});
  if (mr_ == nullptr || !MakeQueue(queue_)) return false;
  if (options_.own_send_queue && !MakeQueue(send_queue_)) return false;
  ibv_qp_init_attr attributes = {
      .send_cq = options_.own_send_queue ? send_queue_.cq : queue_.cq,
      .recv_cq = queue_.cq,
      .cap = {.max_send_wr = options_.send_depth,
              .max_recv_wr = 4,
              .max_send_sge = 1,
              .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  return rdma_create_qp(id_, pd_, &attributes) == 0;
}

bool Connection::AwaitRequest() {
  sockaddr_in any = {.sin_family = AF_INET};
  return rdma_create_id(events_, &listener_, nullptr, RDMA_PS_TCP) == 0 &&
         rdma_bind_addr(listener_, reinterpret_cast<sockaddr*>(&any)) == 0 &&
         rdma_listen(listener_, 1) == 0 &&
         peer_.Tell(rdma_get_src_port(listener_)) &&
         AwaitEvent(RDMA_CM_EVENT_CONNECT_REQUEST);
}

bool Connection::Resolve() {
  const std::optional<uint64_t> port = peer_.Hear();
  if (!port) return false;
  sockaddr_in server = {.sin_family = AF_INET,
                        .sin_port = static_cast<in_port_t>(*port),
                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return rdma_create_id(events_, &id_, nullptr, RDMA_PS_TCP) == 0 &&
         rdma_resolve_addr(id_, nullptr, reinterpret_cast<sockaddr*>(&server),
                           kResolveMs) == 0 &&
         AwaitEvent(RDMA_CM_EVENT_ADDR_RESOLVED) &&
         rdma_resolve_route(id_, kResolveMs) == 0 &&
         AwaitEvent(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

bool Connection::MakeQueue(Queue& queue) {
  queue.channel = ibv_create_comp_channel(id_->verbs);
  if (queue.channel == nullptr) return false;
  queue.cq = ibv_create_cq(id_->verbs, 64, nullptr, queue.channel, 0);
  return queue.cq != nullptr;
}

bool Connection::Offer() {
  rdma_conn_param parameters = {.retry_count = 7, .rnr_retry_count = 0};
  offered_ = (peer_.is_client() ? rdma_accept(id_, &parameters)
                                : rdma_connect(id_, &parameters)) == 0;
  return offered_;
}

bool Connection::AwaitEvent(rdma_cm_event_type type, const Flag* stop) {
  rdma_cm_event* event = nullptr;
  if (!AwaitReadable(events_->fd, stop) ||
      rdma_get_cm_event(events_, &event) != 0) {
    return false;
  }
  const rdma_cm_event_type got = event->event;
  if (got == RDMA_CM_EVENT_CONNECT_REQUEST) id_ = event->id;
  rdma_ack_cm_event(event);
  return got == type;
}

ibv_sge Connection::payload() const {
  return {reinterpret_cast<uintptr_t>(buffers.sent), kMessageBytes, mr_->lkey};
}

bool Connection::PostReceive() {
  ibv_sge entry = {reinterpret_cast<uintptr_t>(buffers.received), kMessageBytes,
                   mr_->lkey};
  ibv_recv_wr request = {.wr_id = kReceive, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp(), &request, &bad) == 0;
}

bool Connection::PostSend() {
  ibv_sge entry = payload();
  ibv_send_wr request = {.wr_id = kSend,
                         .sg_list = &entry,
                         .num_sge = 1,
                         .opcode = IBV_WR_SEND,
                         .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp(), &request, &bad) == 0;
}

bool Connection::Await(Work work) {
  while (completed_[work] == 0) {
    const std::optional<ibv_wc> wc = queue_.Next();
    if (!wc || wc->wr_id > kWrite) return false;
    ++completed_[wc->wr_id];
  }
  --completed_[work];
  return true;
}

bool Connection::Call() {
  return PostSend() && Await(kSend) && Await(kReceive);
}

bool Connection::Answer(std::chrono::milliseconds work) {
  if (!Await(kReceive)) return false;
  std::this_thread::sleep_for(work);
  return PostSend() && Await(kSend);
}

void Connection::DestroyQp() {
  if (std::exchange(offered_, false)) rdma_disconnect(id_);
  if (id_ != nullptr && id_->qp != nullptr) rdma_destroy_qp(id_);
}

void Connection::Close() {
  DestroyQp();
  for (Queue* queue : {&send_queue_, &queue_}) {
    Release(std::exchange(queue->cq, nullptr), ibv_destroy_cq);
    Release(std::exchange(queue->channel, nullptr), ibv_destroy_comp_channel);
  }
  Release(std::exchange(mr_, nullptr), ibv_dereg_mr);
  Release(std::exchange(pd_, nullptr), ibv_dealloc_pd);
  Release(std::exchange(id_, nullptr), rdma_destroy_id);
  Release(std::exchange(listener_, nullptr), rdma_destroy_id);
  if (events_ != nullptr) {
    rdma_destroy_event_channel(std::exchange(events_, nullptr));
  }
  std::ranges::fill(completed_, 0);
}

}  // namespace faultline::races
