// The user's timers.
#ifndef FAULTLINE_TRANSPORT_ENGINE_TIMERS_H_
#define FAULTLINE_TRANSPORT_ENGINE_TIMERS_H_

#include <cstdint>
#include <map>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "transport/operation.h"

namespace faultline::internal {

class Timers {
 public:
  TimerId Add(absl::Time due, absl::AnyInvocable<void()> function) {
    const TimerId id{++last_id_};
    due_[id] = due;
    in_order_.emplace(std::pair(due, id), std::move(function));
    return id;
  }

  bool Cancel(TimerId id) {
    const auto due = due_.extract(id);
    // Out of the map first: destroying the function may cancel another.
    return due && !in_order_.extract({due.mapped(), id}).empty();
  }

  void CancelAll() {
    due_.clear();
    std::exchange(in_order_, {});
  }

  absl::Time next_deadline() const {
    return in_order_.empty() ? absl::InfiniteFuture()
                             : in_order_.begin()->first.first;
  }
  bool IsDue(absl::Time now) const {
    return !in_order_.empty() && next_deadline() <= now;
  }

  // Those that they add wait for the next call. Returns how many ran.
  int RunDue(absl::Time now) {
    const TimerId newest{last_id_};
    int count = 0;
    for (; IsDue(now) && in_order_.begin()->first.second <= newest; ++count) {
      auto timer = in_order_.extract(in_order_.begin());
      due_.erase(timer.key().second);
      timer.mapped()();
    }
    return count;
  }

 private:
  uint64_t last_id_ = 0;
  std::map<TimerId, absl::Time> due_;
  std::map<std::pair<absl::Time, TimerId>, absl::AnyInvocable<void()>>
      in_order_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_ENGINE_TIMERS_H_
