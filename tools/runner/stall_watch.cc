#include "tools/runner/stall_watch.h"

#include <algorithm>
#include <utility>

namespace faultline::runner {
namespace {

using sim::WaitKind;

// A thread that polls less often than this, for each sleep or each 10 ms of CPU
// time, is doing something else in between.
constexpr uint64_t kLeastPollsPerSleep = 32;
constexpr uint64_t kLeastPollsPerTick = 500;

uint64_t EmptyPollsOf(const ClientProcess* client, pid_t thread) {
  if (client == nullptr) return 0;
  const auto& pollers = client->session->mailbox->pollers;
  const auto& poller = pollers[static_cast<size_t>(thread) % pollers.size()];
  return poller.thread == thread ? poller.empty_polls.load() : 0;
}

}  // namespace

Activity StallWatch::LookAt(pid_t pid, const ClientProcess* client,
                            std::map<pid_t, Sample>& samples) const {
  Activity activity = {.pid = pid, .client = client};
  const bool awaits_event =
      client != nullptr && client->session->mailbox->blocked_threads > 0;
  bool spins = false;
  bool in_poll = false;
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
      spins = true;
      activity.waits.emplace(WaitKind::kEmptyCqs, "");
      stalled = polls >= sleeps * kLeastPollsPerSleep &&
                polls >= ticks * kLeastPollsPerTick;
    } else if (state.blocked_on != BlockedOn::kNothing) {
      activity.accepts |= state.blocked_on == BlockedOn::kConnection;
      activity.reads_input |= state.blocked_on == BlockedOn::kStandardInput;
      in_poll |= state.blocked_on == BlockedOn::kPoll;
      // The drop-in waits for an event on a socket.
      if (!awaits_event || state.blocked_on != BlockedOn::kSocket) {
        activity.waits.emplace(WaitKind::kSystemCall, state.call);
      }
      stalled = sleeps == 0;
    } else {
      activity.waits.emplace(WaitKind::kRunning, "");
    }
    activity.stalled = activity.stalled && stalled;
  }
  if (client != nullptr) {
    const bool read_clock =
        client->session->mailbox->read_clock.exchange(false);
    const bool hung = !client->hung_by.empty();
    if (awaits_event) activity.waits.emplace(WaitKind::kChannelEvent, "");
    if (hung) activity.waits.emplace(WaitKind::kHungCall, client->hung_by);
    // In poll or epoll_wait, it may be waiting for a channel.
    activity.waits_for_nic = spins || awaits_event || hung || in_poll;
    activity.stalled =
        activity.stalled && !(spins && read_clock) && !MayHaveTimer(pid);
  }
  return activity;
}

absl::Duration StallWatch::Look(pid_t root,
                                const std::map<pid_t, ClientProcess>& clients,
                                absl::Duration now) {
  std::map<pid_t, Sample> samples;
  bool stalled = true;
  activities_.clear();
  for (const pid_t pid : DescendantsOf(root)) {
    const auto known = clients.find(pid);
    const bool joined =
        known != clients.end() && known->second.session != nullptr;
    Activity activity = LookAt(pid, joined ? &known->second : nullptr, samples);
    if (activity.waits.empty()) continue;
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
