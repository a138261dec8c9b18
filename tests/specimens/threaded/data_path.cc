// Code that counts on being quicker than the NIC, the peer or another thread.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "tests/specimens/threaded/rig.h"
#include "tests/specimens/threaded/specimen.h"

namespace faultline::races {
namespace {

// After the ledger of F11. A call is entered once its post has succeeded, so
// that a failure has nothing to undo. The reply can be there before that.
bool EnteredAfterPost(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  std::atomic<bool> pending = false;
  Flag replied;
  Flag stop;
  std::jthread reader([&, queue = connection.queue()] {
    while (const std::optional<ibv_wc> wc = queue.Next(&stop)) {
      if (wc->wr_id != kReceive) continue;
      Require(pending.exchange(false), "a reply has a pending call");
      replied.Raise();
    }
  });
  if (fixed) pending = true;
  const bool sent = connection.PostSend();
  if (!fixed) pending = sent;
  const bool done = sent && replied.Await(kPatience);
  stop.Raise();
  return done;
}

bool ComposeAndCall(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  std::this_thread::sleep_for(kWhile);
  return connection.Call();
}

// F23. The connection's worker posts the first receive, and the accept does not
// wait for that. A client that is quicker gets RNR_RETRY_EXC_ERR, and gives up.
bool LateReceive(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Prepare()) return false;
  if (fixed && !connection.PostReceive()) return false;
  bool answered = false;
  std::jthread worker([&] {
    answered = (fixed || connection.PostReceive()) && connection.Answer();
  });
  const bool established =
      connection.Offer() && connection.AwaitEvent(RDMA_CM_EVENT_ESTABLISHED);
  worker.join();
  return established && answered;
}

constexpr size_t kUploadBytes = 4096;
constexpr int kChunks = 4;

// F14, the server's half. It unmaps an upload when the client says that it is
// complete, and leaves the key valid until the client has gone.
bool FreeUpload(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  void* upload = mmap(nullptr, kUploadBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (upload == MAP_FAILED) return false;
  ibv_mr* mr = ibv_reg_mr(connection.pd(), upload, kUploadBytes,
                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  const bool done = mr != nullptr &&
                    peer.Tell(reinterpret_cast<uintptr_t>(upload)) &&
                    peer.Tell(mr->rkey) && connection.Await(kReceive);
  if (done && !fixed) {
    munmap(upload, kUploadBytes);
    peer.AwaitExit();
    Release(mr, ibv_dereg_mr);
  } else if (Release(mr, ibv_dereg_mr)) {
    munmap(upload, kUploadBytes);
  }
  return done;
}

// The client's half. An empty backlog is taken to mean that every chunk has
// been posted, though the writer may still hold the last.
bool Upload(const Peer& peer, bool fixed) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  const std::optional<uint64_t> address = peer.Hear();
  const std::optional<uint64_t> key = peer.Hear();
  if (!address || !key) return false;
  std::atomic<int> backlog = kChunks;
  std::atomic<bool> refused = false;
  std::jthread writer([&] {
    while (backlog > 0) {
      const uint64_t chunk = --backlog;
      ibv_sge entry = connection.payload();
      ibv_send_wr write = {.wr_id = kWrite,
                           .sg_list = &entry,
                           .num_sge = 1,
                           .opcode = IBV_WR_RDMA_WRITE};
      write.wr.rdma.remote_addr = *address + chunk * entry.length;
      write.wr.rdma.rkey = static_cast<uint32_t>(*key);
      ibv_send_wr* bad = nullptr;
      if (ibv_post_send(connection.qp(), &write, &bad) != 0) refused = true;
    }
  });
  while (backlog > 0) std::this_thread::sleep_for(kWhile);
  if (fixed) writer.join();
  return !refused && connection.PostSend() && connection.Await(kSend);
}

constexpr int kSendDepth = 4;
constexpr int kCalls = kSendDepth + 2;

bool AnswerEach(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  if (!connection.Open()) return false;
  for (int call = 0; call < kCalls; ++call) {
    if (!connection.PostReceive() || !connection.Answer(kWhile / 4)) {
      return false;
    }
  }
  return true;
}

// F30. A reply opens the window, but a slot of the send queue is free only when
// another thread has polled its completion. The post gives ENOMEM.
bool FullSendQueue(const Peer& peer, bool fixed) {
  Connection connection(peer,
                        {.send_depth = kSendDepth, .own_send_queue = true});
  if (!connection.Open()) return false;
  std::mutex mutex;
  std::condition_variable progress;
  int reaped = 0;
  Flag stop;
  std::jthread reaper([&, queue = connection.send_queue()] {
    while (queue.Next(&stop)) {
      std::lock_guard lock(mutex);
      ++reaped;
      progress.notify_one();
    }
  });
  const auto await_slot = [&](int posted) {
    std::unique_lock lock(mutex);
    return progress.wait_for(lock, kPatience,
                             [&] { return posted - reaped < kSendDepth; });
  };
  bool done = true;
  for (int call = 0; done && call < kCalls; ++call) {
    done = (!fixed || await_slot(call)) && connection.PostSend() &&
           connection.Await(kReceive) && connection.PostReceive();
  }
  stop.Raise();
  return done;
}

}  // namespace

std::vector<Specimen> DataPathRaces() {
  return {
      {"entered-after-post", AnswerOnce, EnteredAfterPost},
      {"late-receive", LateReceive, ComposeAndCall},
      {"write-after-free", FreeUpload, Upload},
      {"full-send-queue", AnswerEach, FullSendQueue},
  };
}

}  // namespace faultline::races
