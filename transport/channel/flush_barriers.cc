#include "transport/channel/flush_barriers.h"

#include <cassert>
#include <utility>

#include "transport/channel/core.h"

namespace faultline::internal {

void FlushBarriers::AddSend(Operation* send) {
  send->holds_up_flushes = true;
  order_.PushBack(send);
}

void FlushBarriers::AddBarrier(Operation* barrier) {
  assert(!empty());
  barrier->channel = &shared_.channel;
  order_.PushBack(barrier);
}

// A failure goes to every barrier behind the message, and a success to those
// that it leaves at the front.
void FlushBarriers::Release(Operation* send, const absl::Status& status) {
  const bool first = send == order_.front();
  Operation* next = order_.Next(send);
  order_.Remove(send);
  while (next != nullptr) {
    Operation* each = std::exchange(next, order_.Next(next));
    if (status.ok() && (!first || each->holds_up_flushes)) return;
    if (each->holds_up_flushes) continue;
    order_.Remove(each);
    shared_.core.operations.Conclude(
        each, status, status.ok() ? Outcome::kDone : Outcome::kUnknown);
  }
}

}  // namespace faultline::internal
