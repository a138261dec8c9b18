// What the threaded specimens share: an RC connection made by librdmacm, and
// waits that give up. A call that returns false has failed or timed out, and
// leaves its object fit to be closed.
#ifndef FAULTLINE_TESTS_SPECIMENS_THREADED_RIG_H_
#define FAULTLINE_TESTS_SPECIMENS_THREADED_RIG_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

namespace faultline::races {

// How long a wait lasts before it gives up.
inline constexpr std::chrono::milliseconds kPatience{5000};

// Stands for a job that is short for a service, and long for a NIC.
inline constexpr std::chrono::milliseconds kWhile{50};

// An assertion that every build keeps.
void Require(bool holds, const char* what);

// Destroys `object` unless it is null, and tries again if that is refused.
// Returns whether it is gone.
template <typename T>
bool Release(T* object, int (*destroy)(T*)) {
  for (int tries = 0; tries < 3; ++tries) {
    if (object == nullptr || destroy(object) == 0) return true;
  }
  return false;
}

// A flag that any thread may raise, for good, and that ends the rig's waits.
class Flag {
 public:
  Flag();
  Flag(const Flag&) = delete;
  ~Flag();

  void Raise();
  bool raised() const { return raised_; }
  // Returns whether it was raised within `limit`.
  bool Await(std::chrono::milliseconds limit) const;
  int fd() const { return fd_; }

 private:
  const int fd_;
  std::atomic<bool> raised_ = false;
};

// The other process, at the end of a control socket. For one thread at a time.
class Peer {
 public:
  Peer(int socket, bool is_client) : socket_(socket), is_client_(is_client) {}

  bool Tell(uint64_t word) const;
  // Has no deadline: it gives nothing once the peer has exited.
  std::optional<uint64_t> Hear() const;
  void AwaitExit() const;

  bool is_client() const { return is_client_; }
  int fd() const { return socket_; }

 private:
  const int socket_;
  const bool is_client_;
};

// The wr_id of a request.
enum Work : uint8_t { kSend, kReceive, kWrite };

// A CQ and its channel, which it does not own. One thread may read it.
struct Queue {
  // The next completion. Gives nothing if that is an error, or if there is none
  // once `stop` is raised.
  std::optional<ibv_wc> Next(const Flag* stop = nullptr) const;

  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
};

struct ConnectionOptions {
  uint32_t send_depth = 16;
  bool own_send_queue = false;  // Otherwise one CQ has all completions.
};

// One end of a connection, which retries no RNR NAK. It takes no lock: keeping
// its users apart from DestroyQp and Close is up to the specimen.
class Connection {
 public:
  explicit Connection(const Peer& peer, ConnectionOptions options = {})
      : peer_(peer), options_(options) {}
  Connection(const Connection&) = delete;
  ~Connection() { Close(); }

  // Prepare, PostReceive, Offer, and then the wait for ESTABLISHED.
  [[nodiscard]] bool Open();
  // Waits for a request or resolves the server, and makes the QP.
  [[nodiscard]] bool Prepare();
  // rdma_accept or rdma_connect.
  [[nodiscard]] bool Offer();
  // Whether the next event has this type. It is acknowledged.
  [[nodiscard]] bool AwaitEvent(rdma_cm_event_type type,
                                const Flag* stop = nullptr);

  [[nodiscard]] bool PostReceive();
  [[nodiscard]] bool PostSend();
  // Waits for one completion of `work`, and remembers the others on the way.
  [[nodiscard]] bool Await(Work work);
  // Sends a request, and waits for the reply.
  [[nodiscard]] bool Call();
  // Waits for a request, works on it, and replies.
  [[nodiscard]] bool Answer(std::chrono::milliseconds work = {});

  // Each may be repeated. After Close, the connection may be opened again.
  void DestroyQp();
  void Close();

  ibv_pd* pd() const { return pd_; }
  ibv_qp* qp() const { return id_->qp; }
  Queue queue() const { return queue_; }
  Queue send_queue() const { return send_queue_; }
  // Registered bytes that nothing changes.
  ibv_sge payload() const;

 private:
  bool AwaitRequest();
  bool Resolve();
  bool MakeQueue(Queue& queue);

  const Peer& peer_;
  const ConnectionOptions options_;
  rdma_event_channel* events_ = nullptr;
  rdma_cm_id* listener_ = nullptr;
  rdma_cm_id* id_ = nullptr;
  ibv_pd* pd_ = nullptr;
  ibv_mr* mr_ = nullptr;
  Queue queue_;
  Queue send_queue_;
  bool offered_ = false;
  int completed_[kWrite + 1] = {};
};

}  // namespace faultline::races

#endif  // FAULTLINE_TESTS_SPECIMENS_THREADED_RIG_H_
