// The waits of real threads, on virtual time; and whether the run has stalled.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_WAITS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_WAITS_H_

#include <cstdint>
#include <ctime>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/scheduler.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// A run that makes no progress for this long, while its threads only tick and
// poll, has hung.
inline constexpr Nanos kStallTime = 600 * kSecond;
// A wait of this length is not taken for a tick until it has been repeated.
inline constexpr Nanos kLongWait = 60 * kSecond;

// Nothing for one that the kernel would refuse.
std::optional<Nanos> ToNanos(const std::optional<timespec>& time);
inline timespec ToTimespec(Nanos time) {
  return {time / kSecond, time % kSecond};
}

// Each wait must be made by the thread's proxy, and ends at once if the thread
// dies.
class Waits {
 public:
  enum Result : uint8_t { kReady, kTimedOut, kInterrupted };

  // `progress` changes whenever the run gets further.
  Waits(Scheduler& scheduler, std::function<uint64_t()> progress)
      : scheduler_(scheduler), progress_(std::move(progress)) {}

  Scheduler& scheduler() const { return scheduler_; }
  Nanos now() const { return scheduler_.now(); }
  // kNever for a timeout so long that it stands for none.
  Nanos After(Nanos timeout) const;

  // For a system call that blocks.
  Result Await(RealThread& thread, Condition ready, Nanos deadline,
               TaskWait wait);
  // Lets the time that a call takes pass.
  void Spend(RealThread& thread, Nanos time);
  // Holds the thread back, but not past the exit of its process.
  void Pause(RealThread& thread, Nanos time);

  bool any_paused() const { return paused_ > 0; }

  // For a call that found nothing and does not block. A run of them takes
  // longer and longer, but slowly, since the thread may be counting them.
  void Poll(RealThread& thread, TaskWait wait);
  // For a loop that cannot be counting on this call. Lets a share of the time
  // pass that it has waited so far: all of it while that is very short, then
  // 1 in `share`, and later less.
  void Idle(RealThread& thread, TaskWait wait, int share);

  // For a call that follows an injected fault. After very many with no progress
  // each takes longer, or a loop that retries would never reach a deadline.
  void Retry(RealThread& thread);

  // Count wake-ups that brought nothing.
  void NoteTicks(int64_t count = 1);
  void NoteTimeouts(RealThread& thread, Nanos timeout, int64_t count = 1);
  // How many more there may be before Stretch changes anything.
  int64_t exact_ticks_left();
  // `deadline`; or, after very many ticks with no progress, a later time, so
  // that a stall is soon over.
  Nanos Stretch(Nanos deadline);
  Nanos quiet_time();
  bool HasStalled(const std::vector<RealThread*>& threads);

 private:
  void AwaitNews(RealThread& thread, Nanos time, TaskWait wait);

  Scheduler& scheduler_;
  const std::function<uint64_t()> progress_;
  int paused_ = 0;
  uint64_t progress_seen_ = 0;
  Nanos quiet_since_ = 0;
  int64_t retries_ = 0;  // Since then.
  int64_t ticks_ = 0;    // Likewise.
  // Of those, the timeouts: by thread, and by the power of two of their length.
  std::map<std::pair<const RealThread*, int>, int64_t> timeouts_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_WAITS_H_
