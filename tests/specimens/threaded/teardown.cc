// One thread destroys what another still uses.

#include <infiniband/verbs.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/specimens/threaded/rig.h"
#include "tests/specimens/threaded/specimen.h"

namespace faultline::races {
namespace {

// After F05, whose reader outlives the start of the teardown. Shutdown tells
// the poller to stop and gives it time to notice, which is no join.
bool UnjoinedPoller(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  std::atomic<bool> stop = false;
  std::promise<bool> reply;
  std::future<bool> replied = reply.get_future();
  std::jthread poller([&, cq = connection.queue().cq] {
    while (!stop) {
      ibv_wc wc;
      if (ibv_poll_cq(cq, 1, &wc) != 1) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      } else if (wc.wr_id == kReceive) {
        reply.set_value(wc.status == IBV_WC_SUCCESS);
      }
    }
  });
  const bool done = connection.PostSend() &&
                    replied.wait_for(kPatience) == std::future_status::ready &&
                    replied.get();
  stop = true;
  if (fixed) {
    poller.join();
  } else {
    std::this_thread::sleep_for(kWhile);
  }
  connection.Close();
  return done;
}

// After F01, and rping's server. The reader starts before the accept, so that
// it misses nothing. The path for a failed accept takes it to be asleep.
bool FailedAccept(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Prepare() || !connection.PostReceive()) return false;
  Flag stop;
  bool requested = false;
  std::jthread reader([&, queue = connection.queue()] {
    requested = queue.Next(&stop).has_value();
  });
  if (!connection.Offer()) {
    stop.Raise();
    if (fixed) reader.join();
    connection.Close();
    return false;
  }
  const bool established = connection.AwaitEvent(RDMA_CM_EVENT_ESTABLISHED);
  if (!established) stop.Raise();
  reader.join();
  return established && requested && connection.PostSend() &&
         connection.Await(kSend);
}

bool StayIdle(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  peer.AwaitExit();
  return true;
}

// F12, with the keepalive of F21 as the submitter. It finds the connection
// alive, the cache evicts that for being idle, and then it posts.
bool PostRacesEviction(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  std::mutex mutex;
  bool alive = true;
  Flag stop;
  std::jthread keepalive([&, qp = connection.qp()] {
    do {
      std::unique_lock lock(mutex);
      if (!alive) return;
      if (!fixed) lock.unlock();
      ibv_send_wr probe = {.wr_id = kWrite,
                           .opcode = IBV_WR_RDMA_WRITE,
                           .send_flags = IBV_SEND_SIGNALED};
      ibv_send_wr* bad = nullptr;
      if (ibv_post_send(qp, &probe, &bad) != 0) return;
    } while (connection.queue().Next(&stop) && !stop.Await(kWhile));
  });
  std::this_thread::sleep_for(kWhile * 5 / 2);
  {
    std::lock_guard lock(mutex);
    alive = false;
  }
  connection.DestroyQp();
  stop.Raise();
  return true;
}

bool AnswerTwoConnections(const Peer& peer, bool /*fixed*/) {
  for (int i = 0; i < 2; ++i) {
    Connection connection(peer);
    if (!connection.Open() || !connection.Answer() ||
        !connection.AwaitEvent(RDMA_CM_EVENT_DISCONNECTED)) {
      return false;
    }
  }
  return true;
}

// F12's check before use, against the rebuilding of F28. A health monitor skips
// its round while there is no QP. If it alone is late, it finds the new QP, and
// if the rebuild alone is slow, it skips. So both threads must be held back.
bool MonitorRacesRebuild(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  std::mutex mutex;
  ibv_qp* current = connection.qp();
  std::map<uint32_t, ibv_port_state> health_by_qp;
  Flag stop;
  std::jthread monitor([&, device = connection.pd()->context] {
    do {
      std::unique_lock lock(mutex);
      if (current == nullptr) continue;
      lock.unlock();
      ibv_port_attr port;
      if (ibv_query_port(device, 1, &port) != 0) continue;
      lock.lock();
      if (fixed && current == nullptr) continue;
      Require(current != nullptr, "the connection has a QP");
      health_by_qp[current->qp_num] = port.state;
    } while (!stop.Await(kWhile * 5));
  });
  const auto publish = [&](ibv_qp* qp) {
    std::lock_guard lock(mutex);
    current = qp;
  };
  bool done = connection.Call();
  if (done) {
    std::this_thread::sleep_for(kWhile);
    publish(nullptr);
    connection.Close();
    done = connection.Open();
  }
  if (done) {
    publish(connection.qp());
    done = connection.Call();
  }
  stop.Raise();
  return done;
}

}  // namespace

std::vector<Specimen> TeardownRaces() {
  return {
      {"unjoined-poller", AnswerOnce, UnjoinedPoller},
      {"failed-accept", FailedAccept, CallOnce},
      {"post-races-eviction", StayIdle, PostRacesEviction},
      {"monitor-races-rebuild", AnswerTwoConnections, MonitorRacesRebuild},
  };
}

}  // namespace faultline::races
