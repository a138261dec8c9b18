#include "verbs_sim/process/leases.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "verbs_sim/remote/hypercall.h"
#include "verbs_sim/remote/time_lease.h"

namespace faultline::sim {
namespace {

// A lease costs about as much as a trap, so it is for loops, and must have room
// for this many of their calls.
constexpr int64_t kCallsOfALoop = 4;
// So few take too little CPU time to be probed for a spin.
constexpr int64_t kMostLeasedCalls = 16384;

bool IsEmptyPoll(const RealThread& thread) {
  return FindSystemCall(thread.call.number)->family == CallFamily::kPrctl &&
         thread.argument(0) == remote::kHypercallMagic &&
         static_cast<remote::HypercallOp>(thread.argument(1)) ==
             remote::HypercallOp::kEmptyPoll;
}

}  // namespace

void Leases::Grant(RealThread& thread) {
  granted_poll_ = shared_.next_poll_is_free = IsEmptyPoll(thread);
  const CallFamily family = FindSystemCall(thread.call.number)->family;
  if (family != CallFamily::kClock && family != CallFamily::kSleep) {
    thread.ticks = 0;
  } else if (++thread.ticks >= kCallsOfALoop) {
    GrantTime(thread);
  }
}

// What the holder does without a trap can end a spin, or a wait in the kernel.
bool Leases::MayWakeUnseen(const RealThread& holder) const {
  return std::ranges::any_of(turns_.threads(), [&](const RealThread* other) {
    return other != &holder &&
           (other->has_spun || (other->state == RealThread::State::kInKernel &&
                                other->kernel_call != CallFamily::kChildWait));
  });
}

void Leases::GrantTime(RealThread& thread) {
  Scheduler& scheduler = waits_.scheduler();
  const remote::TimeLease lease = {
      .calls_left = std::min(kMostLeasedCalls, waits_.exact_ticks_left()),
      .now = waits_.now(),
      .end = scheduler.next_wake_up(),
      .sleep_length = thread.last_sleep < kLongWait ? thread.last_sleep : 0,
      .polls = thread.polling_since < scheduler.last_news() ? 0 : thread.polls,
      .polling_since = thread.polling_since};
  const Nanos each =
      FindSystemCall(thread.call.number)->family == CallFamily::kSleep
          ? lease.sleep_length + kSystemCallTime
          : (lease.polls + 1) * remote::kPollGrowthNanos;
  granted_time_ = thread.process.lease != 0 && !thread.interrupted &&
                  !thread.has_read_counter && lease.calls_left > 0 &&
                  lease.end - lease.now > kCallsOfALoop * each &&
                  !MayWakeUnseen(thread) && !scheduler.AnyoneCanRun() &&
                  thread.Poke(thread.process.lease, lease) == 0;
}

void Leases::Collect(RealThread& thread) {
  if (std::exchange(granted_poll_, false) && !shared_.next_poll_is_free)
    steps_.NoteUntrapped(thread, "poll_cq", 1, waits_.now());
  shared_.next_poll_is_free = false;
  if (std::exchange(granted_time_, false)) CollectTime(thread);
}

void Leases::CollectTime(RealThread& thread) {
  const uint64_t place = thread.process.lease;
  const std::optional<remote::TimeLease> lease =
      thread.Peek<remote::TimeLease>(place);
  thread.Poke(place, remote::TimeLease());
  if (!lease || lease->reads + lease->sleeps == 0) return;
  if (lease->sleeps > 0) {
    steps_.NoteUntrapped(thread, "sleep", lease->sleeps, lease->last_sleep);
    waits_.NoteTimeouts(thread, lease->sleep_length, lease->sleeps);
  }
  waits_.NoteTicks(lease->reads);
  thread.polls = lease->polls;
  thread.polling_since = lease->polling_since;
  thread.timeless_calls = 0;
  waits_.Spend(thread, lease->now - waits_.now());
}

}  // namespace faultline::sim
