// poll, select and epoll, which let the world run while the caller waits.
#undef _FORTIFY_SOURCE  // Its inline wrappers would clash with the definitions.

#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "verbs_sim/os/stand_ins/binding.h"
#include "verbs_sim/os/stand_ins/original.h"
#include "verbs_sim/os/stand_ins/timespec.h"

namespace faultline::sim {
namespace {

Nanos FromMilliseconds(int timeout) {
  return timeout < 0 ? kNever : timeout * kMillisecond;
}

int FailAfterHang() {
  errno = EDEADLK;
  return -1;
}

// Only the kernel knows them, since epoll_ctl has no stand-in.
std::set<int> MembersOfEpoll(int set) {
  std::set<int> members;
  std::ifstream info("/proc/self/fdinfo/" + std::to_string(set));
  int fd = 0;
  for (std::string word; info >> word;) {
    if (word == "tfd:" && info >> fd) members.insert(fd);
  }
  return members;
}

TaskWait DescribeWait(const Descriptors& descriptors,
                      const std::set<int>& fds) {
  std::vector<pollfd> simulated;
  for (const int fd : fds) {
    if (descriptors.IsOpen(fd)) simulated.push_back({.fd = fd});
  }
  if (simulated.empty()) return {.kind = WaitKind::kDescriptor};
  TaskWait wait = descriptors.Describe(simulated);
  if (simulated.size() < fds.size()) wait.objects += " or another descriptor";
  return wait;
}

// Asks the kernel, through `look`, before each move of the clock. A hang names
// the descriptors that `watched` gives.
int WaitByLooking(Core& core, Nanos timeout,
                  absl::FunctionRef<std::set<int>()> watched,
                  absl::FunctionRef<int()> look) {
  Scheduler& scheduler = core.scheduler();
  if (timeout == 0) {
    scheduler.CountPoll(scheduler.current_host(), WaitKind::kDescriptor);
    return look();
  }
  // A look may use up an edge-triggered event, so its result is kept.
  int ready = 0;
  int error = 0;
  const auto found = [&] {
    if (ready == 0 && (ready = look()) < 0) error = errno;
    return ready != 0;
  };
  const Descriptors& descriptors = DescriptorsOfCaller();
  const auto describe = [&] { return DescribeWait(descriptors, watched()); };
  if (scheduler.Await(found, Later(core.now(), timeout), describe) ==
      WaitResult::kHang) {
    return FailAfterHang();
  }
  if (found() && ready < 0) errno = error;
  return ready;
}

int PollVirtually(Core& core, absl::Span<pollfd> fds, Nanos timeout) {
  Descriptors& descriptors = DescriptorsOfCaller();
  const auto simulated = [&](const pollfd& entry) {
    return entry.fd < 0 || descriptors.IsOpen(entry.fd);
  };
  if (std::all_of(fds.begin(), fds.end(), simulated)) {
    const int ready = descriptors.Wait(core.scheduler().current_host(), fds,
                                       Later(core.now(), timeout), "");
    return ready < 0 ? FailAfterHang() : ready;
  }
  const auto watched = [&] {
    std::set<int> all;
    for (const pollfd& entry : fds) all.insert(entry.fd);
    return all;
  };
  return WaitByLooking(core, timeout, watched, [&] {
    int ready = 0;
    for (pollfd& entry : fds) {
      const int result = simulated(entry)
                             ? descriptors.Poll({&entry, 1})
                             : FAULTLINE_ORIGINAL(poll)(&entry, 1, 0);
      if (result < 0) return result;
      ready += result;
    }
    return ready;
  });
}

// Code outside the tasks that polls only the kernel's descriptors is waiting
// for something outside the world, such as another process.
Core* CoreForPoll(absl::Span<const pollfd> fds) {
  Core* const core = CoreOfCaller();
  if (core == nullptr || core->scheduler().in_task() || fds.empty())
    return core;
  for (const pollfd& entry : fds) {
    if (DescriptorsOfCaller().IsOpen(entry.fd)) return core;
  }
  return nullptr;
}

int SelectVirtually(Core& core, int count, fd_set* const (&sets)[3],
                    Nanos timeout) {
  fd_set wanted[3] = {};
  for (int i = 0; i < 3; ++i) {
    if (sets[i] != nullptr) wanted[i] = *sets[i];
  }
  const auto watched = [&] {
    std::set<int> all;
    for (int fd = 0; fd < std::min(count, FD_SETSIZE); ++fd) {
      if (FD_ISSET(fd, &wanted[0])) all.insert(fd);
    }
    return all;
  };
  return WaitByLooking(core, timeout, watched, [&] {
    for (int i = 0; i < 3; ++i) {
      if (sets[i] != nullptr) *sets[i] = wanted[i];
    }
    timeval at_once = {};
    return FAULTLINE_ORIGINAL(select)(count, sets[0], sets[1], sets[2],
                                      &at_once);
  });
}

}  // namespace

extern "C" {

int poll(pollfd* fds, nfds_t count, int timeout) {
  if (Core* const core = CoreForPoll({fds, count})) {
    return PollVirtually(*core, {fds, count}, FromMilliseconds(timeout));
  }
  return FAULTLINE_ORIGINAL(poll)(fds, count, timeout);
}

int ppoll(pollfd* fds, nfds_t count, const timespec* timeout,
          const sigset_t* signals) {
  if (Core* const core = CoreForPoll({fds, count})) {
    return PollVirtually(*core, {fds, count},
                         timeout == nullptr ? kNever : NanosOf(*timeout));
  }
  return FAULTLINE_ORIGINAL(ppoll)(fds, count, timeout, signals);
}

// What poll becomes under _FORTIFY_SOURCE.
int __poll_chk(pollfd* fds, nfds_t count, int timeout,
               size_t bytes) {  // NOLINT
  if (count > bytes / sizeof(*fds)) __builtin_trap();
  return poll(fds, count, timeout);
}

int select(int count, fd_set* read, fd_set* write, fd_set* except,
           timeval* timeout) {
  Core* const core = CoreOfCaller();
  if (core == nullptr) {
    return FAULTLINE_ORIGINAL(select)(count, read, write, except, timeout);
  }
  return SelectVirtually(
      *core, count, {read, write, except},
      timeout == nullptr
          ? kNever
          : NanosOf({timeout->tv_sec, timeout->tv_usec * kMicrosecond}));
}

int epoll_wait(int set, epoll_event* events, int count, int timeout) {
  const auto original = FAULTLINE_ORIGINAL(epoll_wait);
  Core* const core = CoreOfCaller();
  if (core == nullptr) return original(set, events, count, timeout);
  return WaitByLooking(
      *core, FromMilliseconds(timeout), [&] { return MembersOfEpoll(set); },
      [&] { return original(set, events, count, 0); });
}

}  // extern "C"
}  // namespace faultline::sim
