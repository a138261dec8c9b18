// A step is a call of a real thread at which others may run: a verb, or a
// system call that waits or synchronises. Each takes a fixed virtual time, as
// if every thread had a core of its own.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_STEPS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_STEPS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/waits.h"
#include "verbs_sim/remote/time_lease.h"
#include "verbs_sim/world/choices.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

inline constexpr Nanos kSystemCallTime = remote::kSystemCallNanos;

struct ThreadStep {
  const RealThread& thread;
  absl::string_view call;
  bool after;      // It has made the call, and not yet seen the result.
  int64_t number;  // From 1, over the whole run.
};

class Steps {
 public:
  // `pause_at` says for how long a thread is held back at a step. A seed other
  // than 0 adds pauses of its own.
  Steps(Waits& waits, Choices& choices,
        std::function<Nanos(const ThreadStep&)> pause_at)
      : waits_(waits), choices_(choices), pause_at_(std::move(pause_at)) {}

  // A `time` of zero is for a poll, which takes its time by itself.
  void Before(RealThread& thread, absl::string_view call,
              Nanos time = kSystemCallTime);
  void After(RealThread& thread, absl::string_view call);
  // As After, but leaves the pause, whose length it returns, to the caller.
  Nanos PauseAfter(RealThread& thread, absl::string_view call);

  // Steps that it has taken under a lease, the last of them at `time`.
  void NoteUntrapped(const RealThread& thread, absl::string_view call,
                     int64_t times, Nanos time);

  // The last steps of `first`, of those that were paused, and of the others
  // that moved last, side by side.
  std::string Table(const RealThread& first) const;

 private:
  struct Entry {
    int64_t number;
    Nanos time;
    std::string text;
    int64_t times = 1;
  };
  struct History {
    std::string name;
    std::deque<Entry> entries;
    int64_t steps = 0;
    bool was_paused = false;
  };

  Nanos Take(const RealThread& thread, absl::string_view call, bool after);
  static void Record(History& history, Entry entry);

  Waits& waits_;
  Choices& choices_;
  const std::function<Nanos(const ThreadStep&)> pause_at_;
  int64_t count_ = 0;
  // Of the threads of processes that have joined. Never iterated in this order.
  std::map<const RealThread*, History> histories_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_STEPS_H_
