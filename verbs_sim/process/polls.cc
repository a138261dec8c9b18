#include "verbs_sim/process/polls.h"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <string>

#include "verbs_sim/process/open_files.h"
#include "verbs_sim/process/system_calls.h"

namespace faultline::sim {
namespace {

// Above any limit on descriptors. The kernel refuses more.
constexpr uint64_t kMostDescriptors = 1 << 20;

// What select's three sets ask of poll, and what else makes each of them ready.
constexpr std::array<int, 3> kSelectAsks = {POLLIN, POLLOUT, POLLPRI};
constexpr std::array<int, 3> kSelectAlso = {POLLHUP | POLLERR, POLLERR, 0};

absl::string_view NameOfCall(const RealThread& thread) {
  return FindSystemCall(thread.call.number)->name;
}

std::optional<Nanos> TimeoutAt(const RealThread& thread, size_t index) {
  const uint64_t address = thread.argument(index);
  if (address == 0) return kNever;
  std::optional<timespec> time = thread.Peek<timespec>(address);
  if (time && thread.call.number == SYS_select) {
    constexpr int64_t kMicros = kSecond / kMicrosecond;
    time = {time->tv_sec + time->tv_nsec / kMicros,
            time->tv_nsec % kMicros * kMicrosecond};
  }
  return ToNanos(time);
}

}  // namespace

std::optional<Polls::Limits> Polls::LimitsOf(const RealThread& thread) {
  const auto millis = [&](size_t index) {
    const int count = thread.int_argument(index);
    return count < 0 ? kNever : count * kMillisecond;
  };
  const auto limits = [&](size_t index, uint64_t mask) {
    const std::optional<Nanos> timeout = TimeoutAt(thread, index);
    return timeout ? std::optional(Limits{*timeout, mask}) : std::nullopt;
  };
  switch (thread.call.number) {
    case SYS_poll:
      return Limits{millis(2), 0};
    case SYS_ppoll:
      return limits(2, thread.argument(3));
    case SYS_select:
      return limits(4, 0);
    case SYS_pselect6:
      return limits(4, thread.Peek<uint64_t>(thread.argument(5)).value_or(0));
    case SYS_epoll_wait:
      return Limits{millis(3), 0};
    case SYS_epoll_pwait:
      return Limits{millis(3), thread.argument(4)};
    default:
      return limits(3, thread.argument(4));
  }
}

Answer Polls::Call(RealThread& thread) {
  const std::optional<Limits> limits = LimitsOf(thread);
  if (!limits) return kPassOn;
  const absl::string_view name = NameOfCall(thread);
  steps_.Before(thread, name, limits->timeout == 0 ? 0 : kSystemCallTime);
  if (name == "epoll_wait") return Epoll(thread, *limits);
  const Answer answer =
      name == "poll" ? Poll(thread, *limits) : Select(thread, *limits);
  thread.borrowed.clear();
  if (answer > 0 || limits->timeout != 0) steps_.After(thread, name);
  return answer;
}

Answer Polls::Wait(RealThread& thread, std::vector<pollfd>& entries,
                   const Limits& limits) {
  const TaskWait wait = {.kind = WaitKind::kSystemCall,
                         .what = std::string(NameOfCall(thread))};
  std::vector<std::optional<BorrowedFile>> files(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].fd < 0) continue;
    thread.faces_outside |= files[i].emplace(thread, entries[i].fd).kind() ==
                            BorrowedFile::Kind::kOutside;
  }
  const uint64_t unblocked =
      ~thread.Peek<uint64_t>(limits.mask_address).value_or(~uint64_t{0});
  int count = 0;
  const auto ready = [&] {
    count = 0;
    // With a mask of its own, only that says which signals end the call.
    if (limits.mask_address != 0) thread.interrupted = false;
    for (size_t i = 0; i < entries.size(); ++i) {
      pollfd& entry = entries[i];
      entry.revents =
          static_cast<int16_t>(files[i] ? files[i]->ReadyFor(entry.events) : 0);
      if (entry.revents != 0) ++count;
    }
    return count > 0 || (thread.PendingSignals() & unblocked) != 0;
  };
  if (limits.timeout == 0) waits_.Poll(thread, wait);
  const Nanos start = waits_.now();
  const Waits::Result result =
      waits_.Await(thread, ready, waits_.After(limits.timeout), wait);
  if (result == Waits::kInterrupted) return kRestartUnlessHandled;
  // Only the kernel can take a signal under the call's own mask.
  if (result == Waits::kReady && count == 0) return kPassOn;
  // As poll wakes, it looks its descriptors up again.
  const bool looks_again = wait.what == "poll" && waits_.now() != start &&
                           thread.process.threads_made > 1;
  for (size_t i = 0; looks_again && i < entries.size(); ++i) {
    if (!files[i] || files[i]->IsStillOpen()) continue;
    pollfd& entry = entries[i];
    const int events = BorrowedFile(thread, entry.fd).ReadyFor(entry.events);
    count += (events != 0 ? 1 : 0) - (entry.revents != 0 ? 1 : 0);
    entry.revents = static_cast<int16_t>(events);
  }
  return count == 0 && result == Waits::kReady ? Wait(thread, entries, limits)
                                               : count;
}

Answer Polls::Poll(RealThread& thread, const Limits& limits) {
  if (thread.argument(1) > kMostDescriptors) return kPassOn;
  std::vector<pollfd> entries(thread.argument(1));
  const size_t bytes = entries.size() * sizeof(pollfd);
  if (!thread.Read(thread.argument(0), entries.data(), bytes)) return kPassOn;
  const Answer answer = Wait(thread, entries, limits);
  thread.Write(thread.argument(0), entries.data(), bytes);
  return answer;
}

Answer Polls::Select(RealThread& thread, const Limits& limits) {
  const auto count = static_cast<uint32_t>(thread.argument(0));
  if (count > kMostDescriptors) return kPassOn;
  std::array<std::vector<uint8_t>, 3> sets;
  std::vector<pollfd> entries(count, pollfd{-1, 0, 0});
  for (size_t set = 0; set < sets.size(); ++set) {
    const uint64_t address = thread.argument(1 + set);
    if (address == 0) continue;
    std::vector<uint8_t>& bits = sets[set];
    bits.resize((count + 7) / 8);
    if (!thread.Read(address, bits.data(), bits.size())) return kPassOn;
    for (uint32_t fd = 0; fd < count; ++fd) {
      if ((bits[fd / 8] >> fd % 8 & 1) == 0) continue;
      entries[fd].fd = static_cast<int>(fd);
      entries[fd].events =
          static_cast<int16_t>(entries[fd].events | kSelectAsks[set]);
    }
  }
  const Nanos start = waits_.now();
  const Answer answer = Wait(thread, entries, limits);
  if (thread.argument(4) != 0) {
    timespec left =
        ToTimespec(std::max<Nanos>(limits.timeout - (waits_.now() - start), 0));
    if (thread.call.number == SYS_select) left.tv_nsec /= kMicrosecond;
    thread.Poke(thread.argument(4), left);
  }
  if (!answer || *answer < 0) return answer;
  if (std::ranges::count(entries, POLLNVAL, &pollfd::revents) != 0)
    return -EBADF;

  int ready = 0;
  for (size_t set = 0; set < sets.size(); ++set) {
    std::vector<uint8_t>& bits = sets[set];
    std::ranges::fill(bits, 0);
    for (const pollfd& entry : entries) {
      if ((entry.events & kSelectAsks[set]) == 0 ||
          (entry.revents & (kSelectAsks[set] | kSelectAlso[set])) == 0) {
        continue;
      }
      bits[entry.fd / 8] |= 1 << entry.fd % 8;
      ++ready;
    }
    thread.Write(thread.argument(1 + set), bits.data(), bits.size());
  }
  return ready;
}

// The kernel takes the events out, once it has some.
Answer Polls::Epoll(RealThread& thread, const Limits& limits) {
  std::vector<pollfd> set = {{thread.int_argument(0), POLLIN, 0}};
  if (thread.int_argument(2) <= 0 ||
      !BorrowedFile(thread, set[0].fd).IsEpollSet())
    return kPassOn;
  Answer answer = Wait(thread, set, limits);
  if (answer > 0 || limits.timeout != 0) {
    if (const Nanos pause = steps_.PauseAfter(thread, "epoll_wait")) {
      waits_.Pause(thread, pause);
      if (answer > 0) answer = Wait(thread, set, limits);
    }
  }
  if (answer == kRestartUnlessHandled) return -EINTR;
  return answer > 0 ? kPassOn : answer;
}

Answer Polls::AwaitSignal(RealThread& thread) {
  const int number = thread.call.number;
  std::optional<uint64_t> wanted = 0;
  std::optional<Nanos> timeout = kNever;
  if (number != SYS_pause) wanted = thread.Peek<uint64_t>(thread.argument(0));
  if (number == SYS_rt_sigtimedwait) timeout = TimeoutAt(thread, 2);
  if (!wanted || !timeout) return kPassOn;
  if (number == SYS_rt_sigsuspend) wanted = ~*wanted;
  const TaskWait wait = {.kind = WaitKind::kNamed, .what = "a signal"};
  if (timeout == 0) {
    waits_.Poll(thread, wait);
  } else {
    steps_.Before(thread, NameOfCall(thread));
  }
  // It may have raised one for itself, as by a write to a closed pipe.
  thread.may_have_signals = true;
  switch (waits_.Await(
      thread, [&] { return (thread.PendingSignals() & *wanted) != 0; },
      waits_.After(*timeout), wait)) {
    case Waits::kReady:
      return kPassOn;
    case Waits::kTimedOut:
      return -EAGAIN;
    default:
      return number == SYS_rt_sigsuspend ? kRestartAlways
                                         : kRestartUnlessHandled;
  }
}

}  // namespace faultline::sim
