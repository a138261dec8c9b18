// The progress loop, and waiting for it to have work.
#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/engine/engine.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

constexpr int kPollBatch = 32;
// Failed polls in a row after which the device is opened again.
constexpr int kMaxFailedPolls = 3;
// A loop that always finds completions reads the clock once in so many calls.
constexpr int kCallsPerHousekeeping = 64;
// A loop that never waits looks at sockets and events, a system call, so often.
constexpr absl::Duration kLookInterval = absl::Milliseconds(1);
// For how long to sleep when a CQ cannot be armed.
constexpr absl::Duration kBlindPause = absl::Milliseconds(20);

}  // namespace

inline size_t Engine::DispatchFirst(DeviceQueues& device,
                                    absl::Span<const ibv_wc> completions) {
  const ibv_wc& first = completions.front();
  const WorkId id(first.wr_id);
  if (id.queue() == WorkId::kShared) {
    DispatchShared(device, first);
    return 1;
  }
  Lane* lane = core_.lanes.Find(id);
  if (lane != nullptr && id.queue() == WorkId::kReceive) {
    return lane->channel.receiver().OnCompletions(*lane, completions);
  }
  if (lane != nullptr && id.queue() == WorkId::kSend) {
    lane->channel.sender().OnCompletion(*lane, first);
  } else {
    counters()->stray_completions.Add();
  }
  return 1;
}

void Engine::Dispatch(DeviceQueues& device,
                      absl::Span<const ibv_wc> completions) {
  while (!completions.empty()) {
    completions.remove_prefix(DispatchFirst(device, completions));
  }
}

void Engine::DispatchShared(DeviceQueues& device, const ibv_wc& completion) {
  const WorkId id(completion.wr_id);
  SharedReceives* srq = device.srq(SharedReceives::LaneOf(id));
  const char* buffer = srq != nullptr ? srq->Take(id) : nullptr;
  if (buffer == nullptr) return counters()->stray_completions.Add();
  srqs_used_ = true;
  const auto find = [](const auto& lanes, uint32_t key) {
    const auto entry = lanes.find(key);
    return entry != lanes.end() ? entry->second : nullptr;
  };
  const auto header = FieldAt<Header>(buffer, 0);
  Lane* lane =
      header.length != 0 ? find(srq->lanes_by_epoch, header.epoch) : nullptr;
  if (lane == nullptr) [[unlikely]] {
    lane = find(srq->lanes_by_qp, completion.qp_num);
    if (lane == nullptr) return counters()->stray_completions.Add();
    // These two may be of an earlier QP with that number. If they are this
    // one's, its sends, its next message or its keepalive will say so.
    EndpointCounters& counters = lane->channel.counters();
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
      return counters.flushed_completions.Add();
    }
    if (completion.status == IBV_WC_SUCCESS && header.length != 0) {
      return counters.bad_completions.Add();
    }
  }
  lane->channel.receiver().OnSharedCompletion(*lane, completion, buffer);
}

inline int Engine::Take(const Polled& polled, ibv_wc* completions, int most) {
  CompletionQueue& queue = *polled.queue;
  const int count = core_.backend.verbs->PollCq(queue.cq, most, completions);
  if (count < 0 || count > most) [[unlikely]] {
    PollFailed(polled, count);
    return -1;
  }
  queue.failed_polls = 0;
  return count;
}

void Engine::PollFailed(const Polled& polled, int result) {
  const int error = result < 0 ? ErrnoOf(Verb::kPollCq, result) : EOVERFLOW;
  if (++polled.queue->failed_polls < kMaxFailedPolls) return;
  Device& device = polled.device->device();
  manager().FailDevice(device, VerbStatus(Verb::kPollCq, error, device.name()));
}

inline int Engine::Poll(const Polled& polled) {
  CompletionQueue& queue = *polled.queue;
  ibv_wc completions[kPollBatch];
  int count = 1;
  if (queue.early.has_value()) [[unlikely]] {
    completions[0] = *std::exchange(queue.early, std::nullopt);
  } else {
    count = Take(polled, completions, kPollBatch);
  }
  if (count <= 0) return 0;
  Dispatch(*polled.device, {completions, static_cast<size_t>(count)});
  return count;
}

void Engine::PollDry(const Polled& polled) {
  // Others may keep filling it.
  for (int left = polled.queue->entries + 1; left > 0;) {
    const int count = Poll(polled);
    const int failures = polled.queue->failed_polls;
    if (count == 0 && (failures == 0 || failures >= kMaxFailedPolls)) return;
    left -= count;
  }
}

int Engine::Progress() {
  if (in_progress_ || inherited()) [[unlikely]] {
    return 0;
  }
  in_progress_ = true;
  int handled = 0;
  for (const Polled& polled : polled_) handled += Poll(polled);
  if (srqs_used_) ReplenishSrqs();
  if (!core_.awake.empty()) ServiceChannels();
  if (handled == 0 || --calls_until_housekeeping_ == 0 ||
      core_.manager_has_news) {
    KeepHouse();
  }
  if (!deferred_.empty()) handled += RunDeferred();
  if (core_.operations.has_ready()) handled += core_.operations.RunReady();
  if (mailbox_.has_own_active()) handled += mailbox_.RunOwnHandlers();
  if (waiter_.has_posted()) handled += waiter_.RunPosted();
  if (!core_.awake.empty()) ServiceChannels();
  in_progress_ = false;
  return handled;
}

void Engine::ReplenishSrqs() {
  srqs_used_ = false;
  for (const OpenDevice& open : devices_) {
    for (int lane = 0; open.queues != nullptr && lane < kMaxLaneShapes;
         ++lane) {
      SharedReceives* srq = open.queues->srq(lane);
      if (srq == nullptr || !srq->wants_replenishing()) continue;
      absl::Status status = srq->Replenish();
      if (IsBackPressure(VerbErrno(status))) {
        core_.blocked = true;
      } else if (!status.ok()) {
        manager().FailDevice(open.queues->device(), std::move(status));
      }
    }
  }
}

void Engine::ServiceChannels() {
  auto due = std::exchange(core_.awake, {});
  while (Channel* channel = due.PopFront()) {
    if (channel->collects()) [[unlikely]] {
      std::vector<CompletionQueue*> seen;
      for (const std::unique_ptr<Lane>& lane : channel->lanes()) {
        if (std::ranges::count(seen, lane->cq) != 0) continue;
        PollDry({seen.emplace_back(lane->cq), &channel->queues()});
      }
    }
    channel->Service();
  }
}

int Engine::RunDeferred() {
  const std::vector<std::function<void()>> due = std::exchange(deferred_, {});
  for (const std::function<void()>& function : due) function();
  return static_cast<int>(due.size());
}

void Engine::KeepHouse() {
  calls_until_housekeeping_ = kCallsPerHousekeeping;
  const absl::Time now = core_.backend.platform->Now();
  if (core_.operations.next_deadline() <= now) {
    core_.operations.Expire(now, [this](Operation& late) { TimeOut(late); });
  }
  if (now >= next_stall_check_) CheckForStalls(now);
  if (core_.blocked) RetryBlocked(now);
  if (core_.manager_has_news || now >= next_look_ ||
      now >= manager_->next_deadline()) {
    core_.manager_has_news = false;
    next_look_ = now + kLookInterval;
    manager_->Poll();
  }
}

void Engine::TimeOut(Operation& operation) {
  absl::Status cause =
      absl::DeadlineExceededError("an operation's timeout passed");
  if (operation.channel != nullptr) {
    operation.channel->Fail(std::move(cause), FaultSide::kPeer);
  } else if (!mailbox_.Withdraw(&operation, cause)) {
    // A synchronous send to self(), whose message stays.
    core_.operations.Conclude(&operation, std::move(cause), Outcome::kUnknown);
  }
}

void Engine::RetryBlocked(absl::Time now) {
  if (now >= retry_at_) {
    retry_at_ = absl::InfiniteFuture();
    core_.blocked = false;
    ReplenishSrqs();
    for (Channel* channel = core_.channels.front(); channel != nullptr;
         channel = core_.channels.Next(channel)) {
      if (channel->blocked()) channel->Wake();
    }
    ServiceChannels();
  }
  if (!core_.blocked) {
    retry_pause_.Reset();
  } else if (retry_at_ == absl::InfiniteFuture()) {
    retry_at_ = now + retry_pause_.Next();
  }
}

void Engine::CheckForStalls(absl::Time now) {
  next_stall_check_ = now + core_.options.stall_timeout / kStallChecks;
  if (core_.channels.empty()) return;
  for (const Polled& polled : polled_) PollDry(polled);
  for (const OpenDevice& open : devices_) {
    for (int lane = 0; open.queues != nullptr && lane < kMaxLaneShapes;
         ++lane) {
      SharedReceives* srq = open.queues->srq(lane);
      if (srq != nullptr) srq->NoteLanded();
    }
  }
  for (Channel* channel = core_.channels.front(); channel != nullptr;
       channel = core_.channels.Next(channel)) {
    channel->CheckForStalls();
  }
}

bool Engine::HasWork() const {
  return !core_.awake.empty() || core_.manager_has_news || srqs_used_ ||
         core_.operations.has_ready() || !deferred_.empty() ||
         mailbox_.has_own_active() ||
         (core_.blocked && retry_at_ == absl::InfiniteFuture());
}

bool Engine::ArmDevices() {
  bool armed = true;
  for (OpenDevice& open : devices_) {
    if (open.queues == nullptr) continue;
    // A channel whose events cannot be taken would be readable for ever.
    const bool usable = open.queues->Arm().ok();
    const int fd = open.queues->channel_fd();
    if (open.watched && !usable) waiter_.Unwatch(fd);
    open.watched = usable && (open.watched || waiter_.Watch(fd).ok());
    armed &= open.watched;
  }
  return armed;
}

bool Engine::PrepareToWait() {
  if (in_progress_ || inherited() || HasWork()) return false;
  // Whatever wakes the caller may be the manager's.
  next_look_ = absl::InfinitePast();
  absl::Time deadline = std::min(
      {core_.operations.next_deadline(), retry_at_, manager_->next_deadline()});
  if (!core_.channels.empty()) deadline = std::min(deadline, next_stall_check_);
  if (!ArmDevices()) {
    deadline = std::min(deadline, core_.backend.platform->Now() + kBlindPause);
  }
  // A completion from before the arming raises no event.
  for (const Polled& polled : polled_) {
    if (polled.queue->early.has_value()) return false;
    ibv_wc completion;
    const int count = Take(polled, &completion, 1);
    if (count == 1) polled.queue->early = completion;
    if (count != 0) return false;
  }
  return waiter_.SleepUntil(deadline);
}

absl::Status Engine::MayBlock() const {
  if (inherited()) return InheritedError();
  if (!in_progress_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a call that blocks was made inside a callback");
}

absl::Status Engine::RunUntil(absl::FunctionRef<bool()> done,
                              absl::Duration timeout) {
  if (absl::Status status = MayBlock(); !status.ok()) return status;
  Platform& platform = *core_.backend.platform;
  const absl::Time deadline = platform.Now() + timeout;
  if (done()) return absl::OkStatus();
  while (true) {
    const bool idle = Progress() == 0;
    if (done()) return absl::OkStatus();
    if (platform.Now() >= deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the wait ran out after ", absl::FormatDuration(timeout)));
    }
    if (!idle || !PrepareToWait()) continue;
    pollfd descriptor = {.fd = waiter_.fd(), .events = POLLIN, .revents = 0};
    platform.Wait({&descriptor, 1}, deadline, "the transport to have work");
  }
}

Completion Engine::Await(absl::FunctionRef<absl::Status(Callback&&)> start,
                         absl::Duration patience) {
  std::optional<Completion> result;
  absl::Status started;
  const absl::Status waited = RunUntil(
      [&] {
        started = start([&result](const Completion& done) { result = done; });
        return !IsTryAgain(started);
      },
      patience);
  if (!waited.ok()) started = waited;
  if (!started.ok()) return {started, Outcome::kFailed};
  RunUntil([&result] { return result.has_value(); }, absl::InfiniteDuration())
      .IgnoreError();
  return *std::move(result);
}

}  // namespace faultline::internal
