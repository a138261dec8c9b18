#include "transport/channel/send_queue.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "transport/verbs/verb.h"

namespace faultline::internal {
namespace {

// Every request in a queue is the base of an Operation.
Operation* AsOperation(ibv_send_wr* request) {
  return static_cast<Operation*>(request);
}

bool NeedsCompletion(const Operation& operation) {
  return operation.done || operation.block.data != nullptr ||
         operation.holds_up_flushes;
}

}  // namespace

inline void SendQueue::NotePosted(Operation* operation) {
  --queued_;
  if ((operation->send_flags & IBV_SEND_SIGNALED) != 0) {
    signalled_ = posted();
  } else if (!NeedsCompletion(*operation)) {
    return operations_.Free(operation);
  }
  in_flight_.PushBack(operation);
}

int SendQueue::Post() {
  uint32_t room = depth_ - outstanding();
  if (queue_ == nullptr || room == 0) return 0;

  // Only a completion frees slots, so one is asked for in each half of the
  // queue, and at the end of a chain in which somebody waits.
  uint32_t unsignalled = posted() - signalled_;
  bool awaited = false;
  ibv_send_wr* last = queue_;
  for (;; last = last->next) {
    awaited |= NeedsCompletion(*AsOperation(last));
    if (++unsignalled * 2 >= depth_) {
      last->send_flags |= IBV_SEND_SIGNALED;
      unsignalled = 0;
    }
    if (last->next == nullptr || --room == 0) break;
  }
  if (awaited) last->send_flags |= IBV_SEND_SIGNALED;

  ibv_send_wr* const rest = std::exchange(last->next, nullptr);
  ibv_send_wr* refused = nullptr;
  const int result = verbs_.PostSend(qp_, queue_, &refused);
  last->next = rest;
  return TakeAccepted(result, refused, rest);
}

int SendQueue::PostChain(absl::Span<ChainedRequest> before, Operation* last) {
  assert(CanPostChain(before.size() + 1) && last->done);
  uint32_t count = added_;
#pragma GCC unroll 4
  for (ChainedRequest& request : before) request.wr_id = IdOf(count++);
  last->wr_id = IdOf(count);
  last->next = nullptr;
  last->send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* first = last;
  if (!before.empty()) {
    first = before.data();
    before.back().next = last;
  }
  ibv_send_wr* refused = nullptr;
  const int result = verbs_.PostSend(qp_, first, &refused);
  if (!before.empty()) before.back().next = before.end();
  if (result != 0) return AddRefused(before, last, result, refused);
  added_ = count;
  NoteSignalled(last);
  AllowInjections();
  return 0;
}

void SendQueue::AddCopies(absl::Span<const ChainedRequest> requests) {
  for (const ChainedRequest& request : requests) {
    Operation* copy = operations_.New();
    request.CopyTo(*copy);
    Add(copy);
  }
}

int SendQueue::AddRefused(absl::Span<const ChainedRequest> before,
                          Operation* last, int result, ibv_send_wr* refused) {
  for (const ChainedRequest& request : before) {
    ibv_send_wr* const* const place = queue_end_;
    AddCopies({&request, 1});
    if (refused == &request) refused = *place;
  }
  Add(last);
  return TakeAccepted(result, refused, /*rest=*/nullptr);
}

inline int SendQueue::TakeAccepted(int result, ibv_send_wr* refused,
                                   ibv_send_wr* rest) {
  int error = 0;
  if (result == 0) [[likely]] {
    refused = rest;
  } else if (refused == nullptr) {
    // Nobody knows how much went in, so all of it may have.
    refused = rest;
    error = EIO;
  } else {
    error = ErrnoOf(Verb::kPostSend, result);
  }
  while (queue_ != refused && queue_ != rest) {
    NotePosted(AsOperation(std::exchange(queue_, queue_->next)));
  }
  if (queue_ == nullptr) {
    queue_end_ = &queue_;
    AllowInjections();
  }
  return error;
}

void SendQueue::AllowInjections() {
  assert(!has_queued());
  const uint32_t unsignalled =
      std::min(added_ - signalled_, most_unsignalled());
  inject_limit_ = added_ + std::min(depth_ - unconfirmed(),
                                    most_unsignalled() - unsignalled);
}

void SendQueue::NoteFlushed(WorkId id) {
  const uint32_t awaited = signalled_ - completed_;
  const uint32_t before = completed_;
  FreeSlots(id);
  if (completed_ - before > awaited) signalled_ = completed_;
}

Operation* SendQueue::TakeQueued() {
  if (queue_ == nullptr) return nullptr;
  Operation* operation = AsOperation(std::exchange(queue_, queue_->next));
  if (queue_ == nullptr) queue_end_ = &queue_;
  return operation;
}

}  // namespace faultline::internal
