// The ledger of a context's operations. It is what gives each exactly one
// result, and releases its buffers only when nothing holds them.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_OPERATIONS_H_
#define FAULTLINE_TRANSPORT_CHANNEL_OPERATIONS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "transport/channel/losses.h"
#include "transport/channel/send_buffers.h"
#include "transport/channel/wire.h"
#include "transport/counters.h"
#include "transport/memory/block_pool.h"
#include "transport/memory/list.h"
#include "transport/memory/registry.h"
#include "transport/operation.h"
#include "transport/platform/platform.h"

namespace faultline::internal {

class Channel;
struct Peer;

inline constexpr size_t kInlineBytes = 128;
inline constexpr size_t kMaxPieces = kInlineBytes / sizeof(ibv_sge);

// A user's operation, or a request of the transport's own, which has no
// callback. Whoever takes one from Operations::New sets the fields that it
// uses; only those with a default are reset in between.
struct Operation : ibv_send_wr {
  enum class Stage : uint8_t {
    kOther,
    kUnmatched,    // A receive in the matcher.
    kAwaitingCts,  // A send; or one to self() that waits for its receive.
    kWriting,      // A send whose payload must be followed by kFin.
    kBatch,        // Or the marker of a flush that waits for batches.
    kConcluded,
    kReported,
  };

  // One of several zero-copy pieces of a message.
  struct Piece {
    const char* data;
    size_t size;
    LocalKey key;
    Registration* registration;
  };

  // What few operations need. Kept once made, so it is not made again.
  struct Extras {
    std::function<void()> on_release;
    absl::Time deadline;
    size_t timer = 0;  // One more than its place in the heap, or 0.
    std::vector<Piece> pieces;
    // A private copy of the payload.
    std::unique_ptr<char[]> packed;
    // Lets the peer write `data`; it holds the operation until it is gone.
    Registration* window = nullptr;
  };

  // A NIC is to read or write `buffer` itself.
  void UseInPlace(const ConstBuffer& buffer) {
    data = static_cast<char*>(const_cast<void*>(buffer.data()));
    size = buffer.size();
    zero_copy = true;
    registration = MemoryRegistry::Of(buffer);
    if (registration != nullptr) registration->Use();
  }

  Stage stage = Stage::kOther;
  bool ready = false;  // Waits for RunReady.
  // The peer may have acted on it, or on a request made for it.
  bool touched = false;
  // A NIC reads or writes `data` itself.
  bool zero_copy = false;
  // How many things keep its buffers from being released.
  uint8_t holds = 0;
  bool uses_extras = false;
  // It changes nothing at the peer, so its outcome is never unknown.
  bool harmless = false;
  // A user's, with no callback: only a flush can report its loss.
  bool injected = false;
  // The NIC writes `block`, which is then copied to `data`.
  bool reads_into_block = false;
  // An injected message that goes by rendezvous.
  bool holds_up_flushes = false;
  BufferUse block_use = BufferUse::kRequest;

  uint64_t id = 0;
  Callback done;
  Completion result;
  EndpointCounters* counters;
  // The connection that it waits on.
  Channel* channel = nullptr;
  // In the matcher, or in one of its connection's lists.
  ListLinks<Operation> links;
  Operation* next_ready;

  // The user's buffer.
  char* data;
  size_t size;
  LocalKey local_key;
  Registration* registration = nullptr;
  Block block;

  // Of a receive.
  MatchKey key;
  uint64_t ignore;
  uint64_t order;
  uint32_t cookie;
  Peer* peer;  // If the key names one.
  // In that peer's list; or a send, among those that hold up flushes.
  ListLinks<Operation> peer_links;

  // Of a rendezvous: the sender's id, and how many bytes have been cleared and
  // have arrived.
  uint64_t rts_id;
  size_t cleared;
  size_t arrived;

  std::unique_ptr<Extras> extras;
  ibv_sge piece;
  union {
    // An inline payload. A trailer may be written that is not sent.
    char staging[kInlineBytes + sizeof(Trailer)];
    ibv_sge piece_list[kMaxPieces + 1];  // And a pad.
  };
};

using OperationList = List<Operation, &Operation::links>;

// For the context's owner only.
class Operations {
 public:
  Operations(Platform& platform, absl::Duration release_grace);
  Operations(const Operations&) = delete;
  Operations& operator=(const Operations&) = delete;
  // Leaks what is still held, since a callback may own its buffer.
  ~Operations();

  bool has_free() const { return free_ != nullptr; }
  bool AllAreFree() const;
  Operation* New() {
    if (free_ == nullptr) [[unlikely]] {
      Grow();
    }
    return std::exchange(free_, free_->next_ready);
  }
  // For one that was never accepted, or has no callback.
  void Free(Operation* operation) {
    if (operation->uses_extras) [[unlikely]] {
      FreeExtras(*operation);
    }
    Recycle(operation);
  }
  // Null unless `id` is that of an operation in use. Safe on any number.
  Operation* Find(uint64_t id) const;
  // Those that are free too.
  const std::vector<std::unique_ptr<Operation>>& all() const { return all_; }
  static Operation::Extras& ExtrasOf(Operation& operation);

  // From here on it gets exactly one result.
  void Accept(Operation& operation, Callback&& done,
              const OperationOptions& options, EndpointCounters& counters) {
    Accept(operation, std::move(done), counters);
    if (NeedsExtras(options)) [[unlikely]] {
      AcceptExtras(operation, options);
    }
  }
  static bool NeedsExtras(const OperationOptions& options) {
    return options.timeout || options.on_release;
  }
  // For options that need none.
  static void Accept(Operation& operation, Callback&& done,
                     EndpointCounters& counters) {
    operation.counters = &counters;
    if (done) {
      // It is null, so there is nothing to destroy first.
      std::construct_at(&operation.done, std::move(done));
    } else {
      operation.injected = true;
    }
  }

  // Gives it the result "done".
  void Succeed(Operation* operation) {
    if (operation->done) return Report(operation);
    Free(operation);
  }
  // Gives it any result. While it has holds, that waits for them for a while.
  void Conclude(Operation* operation, absl::Status status, Outcome outcome);
  // Succeed, for one that is known to have a callback.
  void Report(Operation* operation) {
    if (operation->uses_extras) [[unlikely]] {
      return ReportWithExtras(operation);
    }
    operation->counters->operations_done.Add();
    ReportUncounted(operation);
  }
  // The same for one with no extras, which the caller counts.
  void ReportUncounted(Operation* operation) {
    operation->stage = Operation::Stage::kConcluded;
    MakeReady(operation);
  }
  // For a receive that has taken `size` bytes of a message of `result.length`.
  void ConcludeReceive(Operation* receive) {
    if (receive->size == receive->result.length) return Report(receive);
    ConcludeTruncated(receive);
  }
  void DropHold(Operation* operation);
  // For one that has been concluded: its result waits no longer for its holds.
  void ReportUnreleased(Operation* operation);

  bool has_ready() const { return first_ready_ != nullptr; }
  // Runs the callbacks that are due, but not those that they make due. Returns
  // how many there were.
  int RunReady();

  absl::Time next_deadline() const {
    return timers_.empty() ? absl::InfiniteFuture()
                           : timers_.front()->extras->deadline;
  }
  bool IsDue(absl::Time now) const {
    return !timers_.empty() && next_deadline() <= now;
  }
  // Passes on each operation whose timeout has passed, to be concluded.
  void Expire(absl::Time now, absl::FunctionRef<void(Operation&)> timed_out);

 private:
  // An id is a generation above an index. Indexes count from 1, so that no id
  // is 0, even when its generation wraps.
  static constexpr uint64_t kNextGeneration = uint64_t{1} << 30;

  [[gnu::cold]] void Grow();
  [[gnu::cold]] void ConcludeTruncated(Operation* receive);
  void Recycle(Operation* operation) {
    if (operation->registration != nullptr) {
      std::exchange(operation->registration, nullptr)->Drop();
    }
    operation->stage = Operation::Stage::kOther;
    operation->ready = operation->touched = operation->zero_copy = false;
    operation->holds = 0;
    operation->uses_extras = operation->harmless = false;
    operation->injected = operation->reads_into_block = false;
    operation->holds_up_flushes = false;
    operation->channel = nullptr;
    operation->id += kNextGeneration;
    operation->next_ready = std::exchange(free_, operation);
  }
  void FreeExtras(Operation& operation);
  void AcceptExtras(Operation& operation, const OperationOptions& options);
  void ReportWithExtras(Operation* operation);
  void RunWithExtras(Operation& operation);
  void MakeReady(Operation* operation) {
    operation->ready = true;
    operation->next_ready = nullptr;
    *ready_end_ = operation;
    ready_end_ = &operation->next_ready;
  }

  void SetTimer(Operation& operation, absl::Time deadline);
  void ClearTimer(Operation& operation);
  void Sift(size_t place, Operation* operation);

  Platform& platform_;
  absl::Duration release_grace_;
  std::vector<std::unique_ptr<Operation>> all_;
  Operation* free_ = nullptr;
  Operation* first_ready_ = nullptr;
  Operation** ready_end_ = &first_ready_;
  std::vector<Operation*> timers_;  // A heap, the earliest first.
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_OPERATIONS_H_
