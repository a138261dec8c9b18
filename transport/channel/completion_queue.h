// A CQ, and who has room in it.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_COMPLETION_QUEUE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_COMPLETION_QUEUE_H_

#include <infiniband/verbs.h>

#include <cassert>
#include <cstdint>
#include <deque>
#include <optional>

#include "transport/device/resource.h"

namespace faultline::internal {

// Keeps a CQ from overrunning. A lane reserves room for all that it can have
// outstanding. When it leaves, the completions that it never saw may yet come,
// and however late: an empty poll proves nothing. But a CQ keeps its order, so
// they have come or never will once a lane that joined later has had one.
class CqRoom {
 public:
  explicit CqRoom(int entries = 0) : free_(entries) {}

  int free() const { return free_; }
  bool has_lanes() const { return lanes_ > 0; }

  // Returns the lane's ticket.
  uint64_t Join(int room) {
    assert(room <= free_);
    free_ -= room;
    ++lanes_;
    return ++last_ticket_;
  }
  void Leave(int room, int unseen) {
    assert(unseen <= room && has_lanes());
    --lanes_;
    free_ += room - unseen;
    if (unseen > 0) debts_.push_back({last_ticket_, unseen});
  }
  // The lane with that ticket has had a completion.
  void NoteCompletion(uint64_t ticket) {
    for (; !debts_.empty() && debts_.front().last_ticket < ticket;
         debts_.pop_front()) {
      free_ += debts_.front().entries;
    }
  }

 private:
  struct Debt {
    uint64_t last_ticket;
    int entries;
  };

  int free_;
  int lanes_ = 0;
  uint64_t last_ticket_ = 0;
  std::deque<Debt> debts_;
};

struct CompletionQueue {
  ibv_cq* cq = nullptr;
  // Taken by the poll that follows arming, and not yet handled.
  std::optional<ibv_wc> early;
  int failed_polls = 0;
  bool armed = false;
  int number = 0;
  int entries = 0;
  CqRoom room;
  SharedHandle<ibv_cq> owner;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_COMPLETION_QUEUE_H_
