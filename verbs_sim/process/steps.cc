#include "verbs_sim/process/steps.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace faultline::sim {
namespace {

constexpr size_t kStepsShown = 6;
constexpr size_t kThreadsShown = 5;

// Under a seed, a thread pauses at its Nth step with a chance of 1 in N plus
// this, for 16 us to 16 ms. So a long run has few pauses more than a short one.
constexpr uint32_t kPauseOdds = 32;
constexpr Nanos kShortestPause = 16 * kMicrosecond;
constexpr uint32_t kPauseLengths = 11;

}  // namespace

void Steps::Before(RealThread& thread, absl::string_view call, Nanos time) {
  if (time != 0) thread.polls = 0;
  waits_.Spend(thread, time);
  if (thread.postponed_call == thread.call.number) {
    thread.postponed_call.reset();
  } else if (const Nanos pause = Take(thread, call, /*after=*/false)) {
    waits_.Pause(thread, pause);
    if (thread.interrupted) thread.postponed_call = thread.call.number;
  }
}

void Steps::After(RealThread& thread, absl::string_view call) {
  if (const Nanos pause = PauseAfter(thread, call)) waits_.Pause(thread, pause);
}

Nanos Steps::PauseAfter(RealThread& thread, absl::string_view call) {
  return Take(thread, call, /*after=*/true);
}

Nanos Steps::Take(const RealThread& thread, absl::string_view call,
                  bool after) {
  if (thread.dead() || thread.process.number == 0) return 0;
  if (!after) ++count_;
  History& history = histories_[&thread];
  if (history.steps++ == 0) {
    history.name = absl::StrCat(
        "thread ", thread.number, " of ", thread.process.host,
        thread.process.number == 1 ? ""
                                   : absl::StrCat("/", thread.process.number));
  }
  Nanos pause = pause_at_({thread, call, after, count_});
  if (pause == 0 &&
      choices_.Choose(kPauseOdds + static_cast<uint32_t>(history.steps)) == 1) {
    pause = kShortestPause << choices_.Choose(kPauseLengths);
  }
  if (!after) Record(history, {count_, waits_.now(), std::string(call)});
  if (pause != 0) {
    history.was_paused = true;
    Record(history, {count_, waits_.now(),
                     absl::StrCat("(pauses ", FormatNanos(pause),
                                  after ? " after it)" : " first)")});
  }
  return pause;
}

void Steps::NoteUntrapped(const RealThread& thread, absl::string_view call,
                          int64_t times, Nanos time) {
  const auto history = histories_.find(&thread);
  if (history == histories_.end() || thread.process.number == 0) return;
  count_ += times;
  Record(history->second, {count_, time, std::string(call), times});
}

void Steps::Record(History& history, Entry entry) {
  std::deque<Entry>& entries = history.entries;
  if (!entries.empty() && entries.back().text == entry.text) {
    entry.times += entries.back().times;
    entries.pop_back();
  }
  entries.push_back(std::move(entry));
  if (entries.size() > kStepsShown) entries.pop_front();
}

std::string Steps::Table(const RealThread& first) const {
  std::vector<const RealThread*> threads;
  for (const auto& [thread, history] : histories_) {
    if (!history.entries.empty()) threads.push_back(thread);
  }
  if (threads.size() < 2) return "";
  std::ranges::sort(threads, std::greater(), [&](const RealThread* thread) {
    const History& history = histories_.at(thread);
    return std::tuple(thread == &first, history.was_paused,
                      &thread->process == &first.process, !thread->dead(),
                      thread->timeout == kNever, history.entries.back().number,
                      thread->inner_tid);
  });
  threads.resize(std::min(threads.size(), kThreadsShown));
  std::ranges::sort(threads, {}, [](const RealThread* thread) {
    return std::pair(thread->process.inner_pid, thread->number);
  });

  std::string names;
  std::multimap<std::pair<Nanos, int64_t>, std::string> rows;
  for (const RealThread* thread : threads) {
    const History& history = histories_.at(thread);
    size_t width = history.name.size();
    for (const Entry& entry : history.entries) {
      const std::string text = absl::StrCat(
          entry.text, entry.times > 1 ? absl::StrCat(" x", entry.times) : "");
      width = std::max(width, text.size());
      rows.emplace(std::pair(entry.time, entry.number),
                   std::string(names.size(), ' ') + text);
    }
    absl::StrAppendFormat(&names, "%-*s", width + 3, history.name);
  }
  std::string table =
      absl::StrFormat("  the last steps:\n    %7s %14s   %s", "step", "time",
                      absl::StripTrailingAsciiWhitespace(names));
  for (const auto& [when, text] : rows) {
    absl::StrAppendFormat(&table, "\n    %7d %14s   %s", when.second,
                          FormatNanos(when.first), text);
  }
  return table;
}

}  // namespace faultline::sim
