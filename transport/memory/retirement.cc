#include "transport/memory/retirement.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace faultline::internal {

uint64_t Retirement::Begin() {
  entries_.emplace_back();
  return first_generation_ + entries_.size() - 1;
}

Retirement::Entry& Retirement::At(uint64_t generation) {
  assert(generation - first_generation_ < entries_.size());
  return entries_[generation - first_generation_];
}

void Retirement::NoteDeregistered(uint64_t generation,
                                  const absl::Status& status) {
  Entry& entry = At(generation);
  assert(entry.live_mrs > 0);
  entry.refusal = status;
  if (status.ok()) --entry.live_mrs;
  Answer();
}

void Retirement::NoteUnused(uint64_t generation) {
  assert(!At(generation).unused);
  At(generation).unused = true;
  Answer();
}

void Retirement::Await(uint64_t generation, Region::Done done) {
  if (!done) return;
  assert(callers_.empty() || callers_.back().generation <= generation);
  callers_.push_back({generation, std::move(done)});
  Answer();
}

void Retirement::Close() {
  closed_ = true;
  Answer();
}

void Retirement::Answer() {
  const auto ended = std::ranges::find_if(entries_, [](const Entry& entry) {
    return !entry.unused || entry.live_mrs != 0;
  });
  first_generation_ += ended - entries_.begin();
  entries_.erase(entries_.begin(), ended);

  std::vector<std::function<void()>> answers;
  // Of the registrations before `next`: whether all are gone, and if not, what
  // there is to say.
  uint64_t next = first_generation_;
  bool gone = true;
  absl::Status delay;
  for (Caller& caller : callers_) {
    for (; next <= caller.generation; ++next) {
      gone &= closed_ && At(next).live_mrs == 0;
      delay.Update(At(next).refusal);
    }
    if (gone) {
      answers.emplace_back([done = std::exchange(caller.done, nullptr)] {
        done(absl::OkStatus());
      });
      continue;
    }
    if (closed_ && delay.ok()) {
      delay = absl::UnavailableError(
          "the context is closed, and the memory is still registered");
    }
    if (!delay.ok() && !std::exchange(caller.told_of_delay, true)) {
      answers.emplace_back([done = caller.done, delay] { done(delay); });
    }
  }
  std::erase_if(callers_, [](const Caller& caller) { return !caller.done; });

  // One that runs at once may destroy this.
  const Defer* const defer = defer_;
  for (std::function<void()>& answer : answers) {
    defer != nullptr ? (*defer)(std::move(answer)) : answer();
  }
}

}  // namespace faultline::internal
