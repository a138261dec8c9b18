// A thread that reads events races the rest of its process, or the NIC.

#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "tests/specimens/threaded/rig.h"
#include "tests/specimens/threaded/specimen.h"

namespace faultline::races {
namespace {

// F13, the double free. The event thread ends the session when the client
// leaves, and the main thread when it has been idle. Each checks first.
bool DoubleTeardown(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open() || !connection.Answer()) return false;
  static char cache[4096];
  std::atomic<ibv_mr*> session = ibv_reg_mr(
      connection.pd(), cache, sizeof cache, unsigned{IBV_ACCESS_LOCAL_WRITE});
  if (session == nullptr) return false;
  const auto end_session = [&] {
    ibv_mr* mr = fixed ? session.exchange(nullptr) : session.load();
    if (mr == nullptr) return;
    Release(mr, ibv_dereg_mr);
    session = nullptr;
  };
  Flag stop;
  std::jthread events([&] {
    if (connection.AwaitEvent(RDMA_CM_EVENT_DISCONNECTED, &stop)) end_session();
  });
  std::this_thread::sleep_for(kWhile);
  end_session();
  stop.Raise();
  return true;
}

// After F13's two owners and F12's cache; neither report has these locks.
// Shutdown locks the table and then each connection. The handler of a
// disconnect locks its connection, and then the table to leave it.
bool LockOrder(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open() || !connection.Answer()) return false;
  std::mutex connection_mutex;
  std::mutex table_mutex;
  std::set<Connection*> table = {&connection};
  Flag stop;
  std::jthread events([&] {
    if (!connection.AwaitEvent(RDMA_CM_EVENT_DISCONNECTED, &stop)) return;
    std::unique_lock connection_lock(connection_mutex);
    connection.DestroyQp();
    if (fixed) connection_lock.unlock();
    std::lock_guard table_lock(table_mutex);
    table.erase(&connection);
  });
  std::this_thread::sleep_for(kWhile);
  stop.Raise();
  std::lock_guard table_lock(table_mutex);
  for (Connection* open : table) {
    std::lock_guard connection_lock(connection_mutex);
    open->DestroyQp();
  }
  return true;
}

bool SendAndLinger(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  if (!connection.Open() || !connection.PostSend() ||
      !connection.Await(kSend)) {
    return false;
  }
  std::this_thread::sleep_for(kWhile);
  return true;
}

// F13, the assertion. A disconnect removes the QP from the table while the
// reader holds its last completion. The twin lets the reader drain first.
bool UnknownQpNumber(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  const uint32_t number = connection.qp()->qp_num;
  std::mutex mutex;
  std::map<uint32_t, uint64_t> bytes_by_qp = {{number, 0}};
  Flag stop;
  std::jthread reader([&, queue = connection.queue()] {
    while (const std::optional<ibv_wc> wc = queue.Next(&stop)) {
      std::lock_guard lock(mutex);
      Require(bytes_by_qp.contains(wc->qp_num), "the QP is known");
      bytes_by_qp[wc->qp_num] += wc->byte_len;
    }
  });
  const bool done = connection.AwaitEvent(RDMA_CM_EVENT_DISCONNECTED);
  stop.Raise();
  if (fixed) reader.join();
  connection.DestroyQp();
  std::lock_guard lock(mutex);
  bytes_by_qp.erase(number);
  return done;
}

bool StoreAndConfirm(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  if (!connection.Open() || !connection.Await(kReceive)) return false;
  std::this_thread::sleep_for(kWhile);
  return peer.Tell(1);
}

// F04 and F05. A reaper that wakes to find the connection closing leaves at
// once, with the event that it has just read. ibv_destroy_cq waits for that.
bool UnackedEvent(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  const Queue queue = connection.queue();
  if (ibv_req_notify_cq(queue.cq, 0) != 0) return false;
  Flag stop;
  std::jthread reaper([&] {
    pollfd fds[] = {{.fd = queue.channel->fd, .events = POLLIN},
                    {.fd = stop.fd(), .events = POLLIN}};
    while (poll(fds, 2, -1) > 0 && fds[1].revents == 0) {
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      if (ibv_get_cq_event(queue.channel, &cq, &context) != 0) return;
      if (!fixed && stop.raised()) return;
      ibv_ack_cq_events(cq, 1);
      if (ibv_req_notify_cq(cq, 0) != 0) return;
      ibv_wc wc;
      while (ibv_poll_cq(cq, 1, &wc) == 1) {
      }
    }
  });
  const bool done = connection.PostSend() && peer.Hear().has_value();
  stop.Raise();
  return done;
}

// F29. A reply that lands between the poll and the arming raises no event. The
// call has no deadline: it fails when the server exits or the device reports.
bool LostWakeUp(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  bool replied = false;
  std::jthread reader([&, queue = connection.queue()] {
    pollfd fds[] = {{.fd = queue.channel->fd, .events = POLLIN},
                    {.fd = queue.cq->context->async_fd, .events = POLLIN},
                    {.fd = peer.fd(), .events = POLLIN}};
    // Returns whether the call has ended.
    const auto drain = [&] {
      ibv_wc wc;
      int polled = 0;
      while ((polled = ibv_poll_cq(queue.cq, 1, &wc)) == 1) {
        if (wc.status != IBV_WC_SUCCESS) return true;
        if (wc.wr_id == kReceive) replied = true;
      }
      return replied || polled < 0;
    };
    while (!drain() && ibv_req_notify_cq(queue.cq, 0) == 0) {
      if (fixed && drain()) return;
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      if (poll(fds, 3, -1) <= 0 || fds[0].revents == 0 ||
          ibv_get_cq_event(queue.channel, &cq, &context) != 0) {
        return;
      }
      ibv_ack_cq_events(cq, 1);
    }
  });
  const bool sent = connection.PostSend();
  reader.join();
  return sent && replied;
}

}  // namespace

std::vector<Specimen> EventRaces() {
  return {
      {"double-teardown", DoubleTeardown, CallOnce},
      {"lock-order", LockOrder, CallOnce},
      {"unknown-qp-number", UnknownQpNumber, SendAndLinger},
      {"unacked-event", StoreAndConfirm, UnackedEvent},
      {"lost-wake-up", AnswerOnce, LostWakeUp},
  };
}

}  // namespace faultline::races
