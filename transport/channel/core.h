// What all the connections of a context share.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CORE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CORE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "transport/channel/channel.h"
#include "transport/channel/injection.h"
#include "transport/channel/layout.h"
#include "transport/channel/operations.h"
#include "transport/channel/peer.h"
#include "transport/channel/request_chain.h"
#include "transport/channel/wire.h"
#include "transport/channel/work_id.h"
#include "transport/lanes.h"
#include "transport/memory/registry.h"
#include "transport/platform/backend.h"

namespace faultline::internal {

// Takes what connections receive. Each message has passed its checks and used a
// credit, which the inbox must return or withhold.
class Inbox {
 public:
  // `count` messages of the kind kEager, `stride` bytes apart, each with its
  // header, and none longer than that. They are valid during the call.
  virtual void OnEager(Channel& channel, const char* messages, size_t stride,
                       size_t count) = 0;
  // Any other kind below kNotification.
  virtual void OnMessage(Channel& channel, const Header& header,
                         absl::string_view body) = 0;
  virtual void OnCookie(Channel& channel, Flow flow, uint32_t cookie) = 0;
  // The peer has a new connection, on which nothing has come yet.
  virtual void OnStarted(Channel& channel) = 0;
  // It will have no other connection.
  virtual void OnEnded(Peer& peer, const absl::Status& cause) = 0;
  // That connection has failed or closed, and what it brought has been given.
  virtual void OnConcluded(Peer& peer, const absl::Status& cause) = 0;

 protected:
  ~Inbox() = default;
};

// Takes what connections have to say to batches and their rails.
class RailListener {
 public:
  // For the kinds after kGoodbye.
  virtual void OnControl(Channel& channel, WireKind kind, uint64_t tag) = 0;
  // A connection's QPs can take no request any more.
  virtual void OnFenced() = 0;
  // For each endpoint that has batches: `peer`, or all if its id is 0. The
  // marker gets its result when those have theirs.
  virtual void HoldUpFlush(Peer& peer,
                           absl::FunctionRef<Operation*()> new_marker) = 0;

 protected:
  ~RailListener() = default;
};

// Finds the lane of a wr_id.
class LaneDirectory {
 public:
  // Returns the lane's WorkId::owner, which no earlier lane had.
  uint64_t Add(Lane* lane);
  void Remove(uint64_t owner);
  bool empty() const { return free_slots_.size() == entries_.size(); }
  // Null for a lane that has gone, or never was.
  Lane* Find(WorkId id) const {
    if (id.slot() >= entries_.size()) return nullptr;
    const Entry& entry = entries_[id.slot()];
    return entry.owner == id.owner() ? entry.lane : nullptr;
  }

 private:
  struct Entry {
    uint64_t owner;
    Lane* lane;
  };

  std::vector<Entry> entries_;
  std::vector<uint32_t> free_slots_;
};

struct ContextCore {
  ContextCore(const Backend& backend, const DataPathOptions& options,
              MemoryRegistry::Hooks hooks);

  // Counts a refusal for lack of room, and returns its status.
  absl::Status TryAgain(Peer& peer) const;
  // As Sender::Shortages; all bits while it waits for a connection, and none
  // once it will get none.
  uint32_t Shortages(const Peer& peer) const;
  // Why `peer.sending` is null.
  absl::Status NotReady(Peer& peer) const;

  // Returns the connection manager, or a Link to it, for a call that gives it
  // work. The next progress then does that.
  template <typename Manager>
  Manager& Notify(Manager& manager) {
    manager_has_news = true;
    return manager;
  }
  // Answers the peer's closers, if there is something to say.
  void AnswerClosers(Peer& peer) const;
  static absl::Status ClosedError();
  // Whether this is a forked child, which must not touch the parent's NIC.
  bool inherited() const {
    return present_process.load(std::memory_order_relaxed) != own_process;
  }

  const Backend backend;
  const std::atomic<uint64_t>& present_process;
  const uint64_t own_process;
  const DataPathOptions options;
  const Layout layout;
  const MemoryRegistry::Hooks hooks;
  MemoryRegistry memory;
  Operations operations;
  LaneDirectory lanes;
  InlineMessage inline_message;
  InlineRequest inline_write{IBV_WR_RDMA_WRITE};
  RequestChain chain;
  Inbox* inbox = nullptr;
  RailListener* rails = nullptr;

  List<Channel, &Channel::all_links> channels;
  // Those that want Service in this progress.
  List<Channel, &Channel::awake_links> awake;
  // Context::Close has given every result, or is about to.
  bool closed = false;
  // Whether any channel or SRQ wants another try after a pause.
  bool blocked = false;
  // Whether the connection manager has been told of something.
  bool manager_has_news = false;
  // As Peer::lost, for the flush of all endpoints.
  absl::Status lost;
  // For operations that are no one endpoint's.
  EndpointCounters own_counters;
  // Made once, since a status with a message allocates.
  const absl::Status try_again;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CORE_H_
