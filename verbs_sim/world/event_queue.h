// What is due to happen, in order of virtual time.
#ifndef FAULTLINE_VERBS_SIM_WORLD_EVENT_QUEUE_H_
#define FAULTLINE_VERBS_SIM_WORLD_EVENT_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

class EventQueue;

// An event that its owner embeds, so that setting, moving and cancelling it
// allocate nothing. Destroying a timer cancels it.
class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  virtual ~Timer() { Cancel(); }

  bool pending() const { return queue_ != nullptr; }
  inline void Cancel();

  // Must not wait. May set this timer again, or destroy it.
  virtual void Fire() = 0;

 private:
  friend class EventQueue;
  EventQueue* queue_ = nullptr;
  size_t position_ = 0;
};

// A timer that calls a method: MemberTimer<Qp, &Qp::OnTimeout> timer_{*this}.
template <typename Owner, void (Owner::*kMethod)()>
class MemberTimer final : public Timer {
 public:
  explicit MemberTimer(Owner& owner) : owner_(owner) {}
  void Fire() override { (owner_.*kMethod)(); }

 private:
  Owner& owner_;
};

// Timers that are due together come out in the order in which they were set.
class EventQueue {
 public:
  EventQueue();
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;
  ~EventQueue();

  Nanos next_time() const { return heap_.empty() ? kNever : heap_[0].time; }

  void Set(Timer& timer, Nanos time);
  void Remove(Timer& timer);
  // Removes the earliest timer. The queue must not be empty.
  Timer& Pop();

  // For an event that has no owner to embed a timer, and is never cancelled.
  void Add(absl::AnyInvocable<void()> closure, Nanos time);
  void DropClosures();

 private:
  struct ClosureTimer;
  struct Entry {
    Nanos time;
    uint64_t sequence;
    Timer* timer;

    bool Before(const Entry& other) const {
      return time != other.time ? time < other.time : sequence < other.sequence;
    }
  };

  void Settle(size_t position, Entry entry);

  std::vector<Entry> heap_;
  uint64_t next_sequence_ = 0;
  std::vector<std::unique_ptr<ClosureTimer>> closures_;
  std::vector<ClosureTimer*> spare_closures_;
};

inline void Timer::Cancel() {
  if (queue_ != nullptr) queue_->Remove(*this);
}

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_EVENT_QUEUE_H_
