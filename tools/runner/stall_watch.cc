#include "tools/runner/stall_watch.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace faultline::runner {
namespace {

// A thread that polls less often than this, for each sleep or each 10 ms of CPU
// time, is doing something else in between.
constexpr uint64_t kLeastPollsPerSleep = 32;
constexpr uint64_t kLeastPollsPerTick = 500;

uint64_t EmptyPollsOf(const Client* client, pid_t thread) {
  if (client == nullptr) return 0;
  const auto& pollers = client->session->mailbox->pollers;
  const auto& poller = pollers[static_cast<size_t>(thread) % pollers.size()];
  return poller.thread == thread ? poller.empty_polls.load() : 0;
}

}  // namespace

Activity StallWatch::LookAt(pid_t pid, const Client* client,
                            std::map<pid_t, Sample>& samples) const {
  Activity activity = {.pid = pid, .client = client};
  std::set<std::string> doings;
  for (const ThreadState& state : ThreadsOf(pid)) {
    if (state.ended) continue;
    const Sample& now =
        samples[state.thread] = {state, EmptyPollsOf(client, state.thread)};
    const auto known = before_.find(state.thread);
    const Sample& then = known == before_.end() ? now : known->second;
    const uint64_t polls = now.empty_polls - then.empty_polls;
    const uint64_t sleeps = state.sleeps - then.state.sleeps;
    const uint64_t ticks = state.cpu_ticks - then.state.cpu_ticks;
    bool stalled = false;
    if (polls > 0) {
      activity.polls = true;
      doings.insert("polls an empty CQ");
      stalled = polls >= sleeps * kLeastPollsPerSleep &&
                polls >= ticks * kLeastPollsPerTick;
    } else if (!state.waits_in.empty()) {
      activity.accepts = activity.accepts || state.waits_in == "accept";
      activity.reads_input = activity.reads_input || state.waits_on_input;
      doings.insert(absl::StrCat("is blocked in ", state.waits_in));
      stalled = sleeps == 0;
    } else {
      doings.insert("runs or sleeps");
    }
    activity.stalled = activity.stalled && stalled;
  }
  if (client != nullptr) {
    sim::remote::ClientMailbox& mailbox = *client->session->mailbox;
    const bool read_clock = mailbox.read_clock.exchange(false);
    const bool awaits_event = mailbox.blocked_threads > 0;
    if (awaits_event) {
      doings.erase("is blocked in recv");
      doings.insert("waits for an event");
    }
    if (!client->hung_by.empty()) {
      doings.insert(absl::StrCat("hangs in `", client->hung_by, "`"));
    }
    // In poll or epoll_wait, it may be waiting for a channel.
    activity.waits_for_nic = activity.polls || awaits_event ||
                             !client->hung_by.empty() ||
                             doings.contains("is blocked in poll") ||
                             doings.contains("is blocked in epoll_wait");
    activity.stalled = activity.stalled && !(activity.polls && read_clock) &&
                       !MayHaveTimer(pid);
  }
  activity.description = absl::StrJoin(doings, ", and ");
  return activity;
}

absl::Duration StallWatch::Look(pid_t root,
                                const std::map<pid_t, Client>& clients,
                                absl::Duration now) {
  std::map<pid_t, Sample> samples;
  bool stalled = true;
  activities_.clear();
  for (const pid_t pid : DescendantsOf(root)) {
    const auto known = clients.find(pid);
    const bool joined =
        known != clients.end() && known->second.session != nullptr;
    Activity activity = LookAt(pid, joined ? &known->second : nullptr, samples);
    if (activity.description.empty()) continue;
    stalled = stalled && activity.stalled;
    activities_.push_back(std::move(activity));
  }
  const auto same_thread = [](const auto& a, const auto& b) {
    return a.first == b.first;
  };
  if (!stalled || samples.empty() ||
      !std::equal(samples.begin(), samples.end(), before_.begin(),
                  before_.end(), same_thread)) {
    before_ = std::move(samples);
    since_ = now;
  }
  return now - since_;
}

}  // namespace faultline::runner
