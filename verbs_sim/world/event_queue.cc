#include "verbs_sim/world/event_queue.h"

#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

namespace faultline::sim {

struct EventQueue::ClosureTimer final : Timer {
  explicit ClosureTimer(EventQueue& owner) : owner(owner) {}

  void Fire() override {
    owner.spare_closures_.push_back(this);
    std::exchange(closure, nullptr)();
  }

  EventQueue& owner;
  absl::AnyInvocable<void()> closure;
};

EventQueue::EventQueue() = default;

EventQueue::~EventQueue() {
  for (const Entry& entry : heap_) entry.timer->queue_ = nullptr;
}

void EventQueue::Set(Timer& timer, Nanos time) {
  if (!timer.pending()) {
    timer.queue_ = this;
    timer.position_ = heap_.size();
    heap_.emplace_back();
  }
  Settle(timer.position_, {time, next_sequence_++, &timer});
}

void EventQueue::Remove(Timer& timer) {
  assert(timer.queue_ == this);
  const Entry last = heap_.back();
  heap_.pop_back();
  timer.queue_ = nullptr;
  if (last.timer != &timer) Settle(timer.position_, last);
}

Timer& EventQueue::Pop() {
  assert(!heap_.empty());
  Timer& timer = *heap_[0].timer;
  Remove(timer);
  return timer;
}

void EventQueue::Add(absl::AnyInvocable<void()> closure, Nanos time) {
  if (spare_closures_.empty()) {
    closures_.push_back(std::make_unique<ClosureTimer>(*this));
    spare_closures_.push_back(closures_.back().get());
  }
  ClosureTimer& timer = *spare_closures_.back();
  spare_closures_.pop_back();
  timer.closure = std::move(closure);
  Set(timer, time);
}

void EventQueue::DropClosures() {
  // A closure's destructor may add another, which this loop must reach.
  for (size_t i = 0; i < closures_.size(); ++i) {
    closures_[i]->Cancel();
    closures_[i]->closure = nullptr;
  }
}

// Puts `entry` in the hole at `position`, moving the hole up or down the binary
// heap as far as it must go.
void EventQueue::Settle(size_t position, Entry entry) {
  Entry* const heap = heap_.data();
  const size_t size = heap_.size();
  const auto fill_hole_from = [&](size_t other) {
    heap[position] = heap[other];
    heap[position].timer->position_ = position;
    position = other;
  };
  while (position > 0 && entry.Before(heap[(position - 1) / 2])) {
    fill_hole_from((position - 1) / 2);
  }
  for (size_t child; (child = 2 * position + 1) < size;) {
    if (child + 1 < size && heap[child + 1].Before(heap[child])) ++child;
    if (!heap[child].Before(entry)) break;
    fill_hole_from(child);
  }
  heap[position] = entry;
  entry.timer->position_ = position;
}

}  // namespace faultline::sim
