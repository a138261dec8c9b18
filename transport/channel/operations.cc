#include "transport/channel/operations.h"

#include <cassert>

#include "absl/strings/str_cat.h"
#include "transport/device/leak.h"

namespace faultline::internal {

using Stage = Operation::Stage;

namespace {

[[gnu::always_inline]] inline void ForgetResult(Operation& operation) {
  Completion& result = operation.result;
  if (result.outcome != Outcome::kDone) [[unlikely]] {
    result.status = absl::OkStatus();
    result.outcome = Outcome::kDone;
  }
  result.source = {};
  result.tag = result.length = result.value = 0;
  operation.done = nullptr;
}

}  // namespace

Operations::Operations(Platform& platform, absl::Duration release_grace)
    : platform_(platform), release_grace_(release_grace) {}

Operations::~Operations() {
  for (std::unique_ptr<Operation>& operation : all_) {
    if (operation->holds > 0 || operation->zero_copy) {
      LeakOnPurpose(operation.release());
    } else {
      Free(operation.get());
    }
  }
}

bool Operations::AllAreFree() const {
  size_t count = 0;
  for (Operation* each = free_; each != nullptr && count <= all_.size();
       each = each->next_ready) {
    ++count;
  }
  return count == all_.size();
}

void Operations::Grow() {
  free_ = all_.emplace_back(std::make_unique<Operation>()).get();
  free_->id = kNextGeneration + all_.size();
}

Operation* Operations::Find(uint64_t id) const {
  const size_t index = id % kNextGeneration - 1;
  return index < all_.size() && all_[index]->id == id ? all_[index].get()
                                                      : nullptr;
}

Operation::Extras& Operations::ExtrasOf(Operation& operation) {
  if (!operation.extras) {
    operation.extras = std::make_unique<Operation::Extras>();
  }
  operation.uses_extras = true;
  return *operation.extras;
}

void Operations::FreeExtras(Operation& operation) {
  Operation::Extras& extras = *operation.extras;
  for (const Operation::Piece& piece : extras.pieces) {
    if (piece.registration != nullptr) piece.registration->Drop();
  }
  extras.pieces.clear();
  extras.packed.reset();
  extras.on_release = nullptr;
}

void Operations::AcceptExtras(Operation& operation,
                              const OperationOptions& options) {
  ExtrasOf(operation).on_release = options.on_release;
  // Without a callback it could be freed unseen, with its timer running.
  if (!operation.done) operation.done = [](const Completion&) {};
  if (options.timeout) SetTimer(operation, platform_.Now() + *options.timeout);
}

void Operations::Conclude(Operation* operation, absl::Status status,
                          Outcome outcome) {
  assert(operation->stage != Stage::kConcluded &&
         operation->stage != Stage::kReported);
  assert(status.ok() == (outcome == Outcome::kDone));
  if (!operation->done) return Free(operation);
  EndpointCounters& counters = *operation->counters;
  (status.ok() ? counters.operations_done : counters.operations_failed).Add();
  operation->result.status = std::move(status);
  operation->result.outcome = outcome;
  operation->stage = Stage::kConcluded;
  operation->channel = nullptr;
  if (operation->uses_extras) {
    ClearTimer(*operation);
    if (Registration* window = std::exchange(operation->extras->window, {})) {
      window->Drop();
    }
  }
  if (operation->holds == 0) return MakeReady(operation);
  SetTimer(*operation, platform_.Now() + release_grace_);
}

void Operations::ReportWithExtras(Operation* operation) {
  Conclude(operation, absl::OkStatus(), Outcome::kDone);
}

void Operations::ConcludeTruncated(Operation* receive) {
  Conclude(receive,
           absl::OutOfRangeError(absl::StrCat(
               "a message of ", receive->result.length,
               " bytes was truncated to its buffer of ", receive->size)),
           Outcome::kFailed);
}

void Operations::DropHold(Operation* operation) {
  assert(operation->holds > 0);
  if (--operation->holds > 0) return;
  ClearTimer(*operation);
  if (!operation->ready) MakeReady(operation);
}

void Operations::ReportUnreleased(Operation* operation) {
  if (operation->stage != Stage::kConcluded || operation->ready) return;
  ClearTimer(*operation);
  MakeReady(operation);
}

int Operations::RunReady() {
  Operation* next = std::exchange(first_ready_, nullptr);
  ready_end_ = &first_ready_;
  int count = 0;
  for (; next != nullptr; ++count) {
    Operation& operation = *std::exchange(next, next->next_ready);
    // One that has ever waited for a hold has had a timer, and so has extras.
    if (operation.uses_extras) [[unlikely]] {
      RunWithExtras(operation);
      continue;
    }
    operation.done(operation.result);
    ForgetResult(operation);
    Recycle(&operation);
  }
  return count;
}

void Operations::RunWithExtras(Operation& operation) {
  if (operation.stage == Stage::kConcluded) {
    operation.result.released = operation.holds == 0;
    operation.done(operation.result);
    operation.result.released = true;
  }
  if (operation.holds > 0) {
    operation.stage = Stage::kReported;
    operation.ready = false;
    return;
  }
  if (operation.extras->on_release) operation.extras->on_release();
  ForgetResult(operation);
  Free(&operation);
}

void Operations::Expire(absl::Time now,
                        absl::FunctionRef<void(Operation&)> timed_out) {
  while (IsDue(now)) {
    Operation& operation = *timers_.front();
    ClearTimer(operation);
    if (operation.stage == Stage::kConcluded) {
      MakeReady(&operation);
    } else {
      timed_out(operation);
    }
  }
}

void Operations::SetTimer(Operation& operation, absl::Time deadline) {
  ExtrasOf(operation).deadline = deadline;
  assert(operation.extras->timer == 0);
  timers_.push_back(&operation);
  Sift(timers_.size() - 1, &operation);
}

void Operations::ClearTimer(Operation& operation) {
  const size_t timer = std::exchange(operation.extras->timer, 0);
  if (timer == 0) return;
  assert(timers_[timer - 1] == &operation);
  Operation* last = timers_.back();
  timers_.pop_back();
  if (last != &operation) Sift(timer - 1, last);
}

// Moves the hole at `place` up or down until `operation` fits it.
void Operations::Sift(size_t place, Operation* operation) {
  const auto deadline = [this](size_t i) {
    return timers_[i]->extras->deadline;
  };
  const auto fill = [&](Operation* with) {
    timers_[place] = with;
    with->extras->timer = place + 1;
  };
  const absl::Time own = operation->extras->deadline;
  while (place > 0 && own < deadline((place - 1) / 2)) {
    fill(timers_[(place - 1) / 2]);
    place = (place - 1) / 2;
  }
  for (size_t child; (child = 2 * place + 1) < timers_.size(); place = child) {
    if (child + 1 < timers_.size() && deadline(child + 1) < deadline(child)) {
      ++child;
    }
    if (own <= deadline(child)) break;
    fill(timers_[child]);
  }
  fill(operation);
}

}  // namespace faultline::internal
