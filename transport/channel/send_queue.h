// The sending half of a lane.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_SEND_QUEUE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_SEND_QUEUE_H_

#include <infiniband/verbs.h>

#include <cassert>
#include <cstdint>

#include "absl/types/span.h"
#include "transport/channel/operations.h"
#include "transport/channel/request_chain.h"
#include "transport/channel/work_id.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// Keeps requests in order from before their post to their completion, never
// posts more than the QP holds, and asks for as few completions as it can. It
// counts local slots only; the peer's credits are the channel's business.
class SendQueue {
 public:
  SendQueue(Verbs& verbs, Operations& operations, uint32_t depth)
      : verbs_(verbs), operations_(operations), depth_(depth) {}

  // `first_id` has sequence 0.
  void Attach(ibv_qp* qp, WorkId first_id) {
    qp_ = qp;
    first_id_ = first_id.bits();
    AllowInjections();
  }

  bool HasRoom() const { return added_ - completed_ < depth_; }
  // Whether anything has yet to be posted.
  bool has_queued() const { return queue_ != nullptr; }
  // Whether a completion must come.
  bool awaits_completion() const { return completed_ != signalled_; }
  // Whether anything is not known to have arrived.
  bool has_unconfirmed() const { return completed_ != added_; }
  uint32_t unconfirmed() const { return added_ - completed_; }
  // How many requests are posted and not known to be complete.
  uint32_t outstanding() const { return posted() - completed_; }
  uint32_t completed() const { return completed_; }

  // Takes over a request, whatever the room. One with no callback and no block
  // is freed once it is posted, unless it is signalled.
  void Add(Operation* operation) {
    operation->wr_id = IdOf(added_++);
    ++queued_;
    inject_limit_ = added_;
    operation->next = nullptr;
    *queue_end_ = operation;
    queue_end_ = &operation->next;
  }
  // Says that the last request added is a user's, with no callback.
  void NoteInjected() { injected_until_ = added_; }
  bool has_unconfirmed_injection() const {
    return injected_until_ - completed_ - 1 < added_ - completed_;
  }

  // Posts what fits, as one chain. Returns 0 or an errno; the requests that
  // were refused stay queued.
  int Post();

  // An inline request that nobody waits for needs no Operation, unless it is
  // its turn to be signalled, or others are queued.
  bool CanInject() const { return added_ != inject_limit_; }
  // Makes that true for as many as it may be. Nothing may be queued.
  void AllowInjections();
  // Posts such a request, and returns what the verb did. After an error nothing
  // has changed.
  [[gnu::always_inline]] int Inject(ibv_send_wr& request) {
    request.wr_id = IdOf(added_);
    ibv_send_wr* refused;
    const int result = verbs_.PostSend(qp_, &request, &refused);
    if (result == 0) [[likely]] {
      injected_until_ = ++added_;
    }
    return result;
  }

  // Add and Post in one, after CanInject, for a request that has a callback.
  [[gnu::always_inline]] int PostAwaited(Operation* operation) {
    assert(CanInject() && operation->done);
    operation->wr_id = IdOf(added_);
    operation->next = nullptr;
    operation->send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (const int result = verbs_.PostSend(qp_, operation, &refused))
        [[unlikely]] {
      return AddRefused({}, operation, result, refused);
    }
    NoteSignalled(operation);
    return 0;
  }
  bool CanPostChain(size_t requests) const {
    return !has_queued() && unconfirmed() + requests <= depth_;
  }
  // The same after CanPostChain, with `before` in front of it. Those need no
  // Operation, unless they are refused.
  int PostChain(absl::Span<ChainedRequest> before, Operation* last);
  // Add, for a copy of each.
  void AddCopies(absl::Span<const ChainedRequest> requests);

  // Whether `id` is of a request that is posted and not known to be complete.
  bool IsOutstanding(WorkId id) const {
    return static_cast<uint16_t>(id.sequence() - completed_) < outstanding();
  }
  // The request that the next successful completion must be for, if any.
  Operation* NextSignalled() const {
    Operation* operation = in_flight_.front();
    while (operation != nullptr &&
           (operation->send_flags & IBV_SEND_SIGNALED) == 0) {
      operation = OperationList::Next(operation);
    }
    return operation;
  }
  // Frees the slots up to and including that of `id`, which is outstanding.
  void FreeSlots(WorkId id) {
    completed_ += static_cast<uint16_t>(id.sequence() - completed_) + 1;
  }
  // The same for a failed request, which need not have been signalled.
  void NoteFlushed(WorkId id);

  // Null if none that is posted needs a completion.
  Operation* oldest_posted() const { return in_flight_.front(); }
  // The oldest requests that are posted and not posted; null if there is none.
  Operation* TakePosted() { return in_flight_.PopFront(); }
  Operation* TakeQueued();

 private:
  uint32_t posted() const { return added_ - queued_; }
  uint64_t IdOf(uint32_t count) const {
    return first_id_ | static_cast<uint16_t>(count);
  }
  void NotePosted(Operation* operation);
  // For one that was posted without being added.
  void NoteSignalled(Operation* operation) {
    signalled_ = ++added_;
    in_flight_.PushBack(operation);
  }
  // Takes from the queue what a post of those before `rest` has accepted.
  // Returns 0 or an errno.
  int TakeAccepted(int result, ibv_send_wr* refused, ibv_send_wr* rest);
  // The same for a failed post of requests that were not added.
  [[gnu::cold]] int AddRefused(absl::Span<const ChainedRequest> before,
                               Operation* last, int result,
                               ibv_send_wr* refused);
  uint32_t most_unsignalled() const { return (depth_ - 1) / 2; }

  Verbs& verbs_;
  Operations& operations_;
  ibv_qp* qp_ = nullptr;
  uint64_t first_id_ = 0;
  uint32_t depth_;
  // Counts of requests, which wrap. `signalled_` ends at the last signalled one
  // that is posted.
  uint32_t added_ = 0;
  uint32_t signalled_ = 0;
  uint32_t queued_ = 0;
  uint32_t completed_ = 0;
  uint32_t injected_until_ = 0;
  // What `added_` may reach by injections. A limit that is too low only sends
  // one request through Post, which raises it.
  uint32_t inject_limit_ = 0;
  ibv_send_wr* queue_ = nullptr;
  ibv_send_wr** queue_end_ = &queue_;
  OperationList in_flight_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_SEND_QUEUE_H_
