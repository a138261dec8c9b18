#include "verbs_sim/process/timers.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "verbs_sim/process/clocks.h"

namespace faultline::sim {
namespace {

// TFD_IOC_SET_TICKS; its header clashes with the C library's.
constexpr unsigned long kSetTicks = _IOW('T', 0, uint64_t);

int64_t NumberAfter(const std::string& text, absl::string_view key) {
  const size_t at = text.find(key.data(), 0, key.size());
  return at == text.npos ? 0
                         : std::strtoll(&text[at + key.size()], nullptr, 10);
}

std::optional<Nanos> ToNanos(const timeval& time) {
  if (time.tv_usec >= kSecond / kMicrosecond) return std::nullopt;
  return sim::ToNanos(timespec{time.tv_sec, time.tv_usec * kMicrosecond});
}

timeval ToTimeval(const timespec& time) {
  return {time.tv_sec, time.tv_nsec / kMicrosecond};
}

}  // namespace

ProcessTimers::Entry& ProcessTimers::Make(const RealProcess& process,
                                          int64_t id) {
  Entry& entry = entries_[{id < kAlarmId ? 0 : process.inner_pid, id}];
  entry.timers = this;
  entry.process = &process;
  entry.id = id;
  return entry;
}

ProcessTimers::Entry* ProcessTimers::Find(const RealProcess& process,
                                          int64_t id) {
  const auto found = entries_.find({process.inner_pid, id});
  return found == entries_.end() ? nullptr : &found->second;
}

ProcessTimers::Entry& ProcessTimers::AlarmOf(const RealProcess& process) {
  Entry& alarm = Make(process, kAlarmId);
  alarm.event.sigev_signo = SIGALRM;
  return alarm;
}

void ProcessTimers::OnExec(const RealProcess& process) {
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.process == &process && entry.second.id > kAlarmId;
  });
}

void ProcessTimers::OnExit(const RealProcess& process) {
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.process == &process && entry.second.fd < 0;
  });
}

Answer ProcessTimers::Call(RealThread& thread) {
  const int number = thread.call.number;
  if (number == SYS_timer_create) return Create(thread);
  if (number == SYS_setitimer || number == SYS_getitimer) {
    return IntervalTimer(thread);
  }
  if (number == SYS_alarm) {
    Entry& alarm = AlarmOf(thread.process);
    const timespec left = SettingOf(alarm).it_value;
    Arm(alarm, static_cast<uint32_t>(thread.argument(0)) * kSecond, 0);
    return left.tv_sec + (left.tv_nsec > 0 ? 1 : 0);
  }
  const bool by_descriptor =
      number == SYS_timerfd_settime || number == SYS_timerfd_gettime;
  if (!by_descriptor && thread.int_argument(0) < 0) return -EINVAL;
  Entry* const entry = by_descriptor
                           ? OfDescriptor(thread)
                           : Find(thread.process, thread.int_argument(0));
  if (entry == nullptr) return kPassOn;
  switch (number) {
    case SYS_timer_settime:
    case SYS_timerfd_settime:
      return SetTime(thread, *entry);
    case SYS_timer_getoverrun:
      return entry->overrun;
    case SYS_timer_delete:
      entries_.erase({thread.process.inner_pid, entry->id});
      return 0;
    default:
      return thread.Poke(thread.argument(1), SettingOf(*entry));
  }
}

// The kernel's timer stays disarmed, and its interval holds our id for it. A
// copy of the descriptor would do as well, but keep it in the program's epoll
// sets after it is closed.
ProcessTimers::Entry* ProcessTimers::OfDescriptor(RealThread& thread) {
  const int fd = thread.int_argument(0);
  const int copy = thread.Borrow(fd);
  itimerspec mark = {};
  if (timerfd_gettime(copy, &mark) != 0) return nullptr;
  const auto known = entries_.find({0, kAlarmId - mark.it_interval.tv_sec});
  if (known != entries_.end()) return &known->second;
  mark.it_interval = {++made_, 0};
  timerfd_settime(copy, 0, &mark, nullptr);
  Entry& entry = Make(thread.process, kAlarmId - made_);
  entry.fd = fd;
  entry.clock = static_cast<clockid_t>(NumberAfter(
      thread.ReadProcFile(absl::StrCat("fdinfo/", fd)), "clockid:"));
  return &entry;
}

Answer ProcessTimers::Create(RealThread& thread) {
  const auto id = static_cast<int>(++made_);
  std::optional<sigevent> event = sigevent{.sigev_value = {.sival_int = id},
                                           .sigev_signo = SIGALRM,
                                           .sigev_notify = SIGEV_SIGNAL};
  if (thread.argument(1) != 0)
    event = thread.Peek<sigevent>(thread.argument(1));
  if (event && event->sigev_notify != SIGEV_NONE &&
      (event->sigev_signo <= 0 || event->sigev_signo >= NSIG))
    return -EINVAL;
  if (!event || thread.Poke(thread.argument(2), id) != 0) return -EFAULT;
  Entry& entry = Make(thread.process, id);
  entry.clock = thread.int_argument(0);
  entry.event = *event;
  return 0;
}

// Those that count CPU time never expire, since computing takes no time.
Answer ProcessTimers::IntervalTimer(RealThread& thread) {
  const bool sets = thread.call.number == SYS_setitimer;
  const bool real = thread.int_argument(0) == ITIMER_REAL;
  Entry& alarm = AlarmOf(thread.process);
  const itimerspec old = real ? SettingOf(alarm) : itimerspec{};
  if (sets && real) {
    const itimerval wanted =
        thread.Peek<itimerval>(thread.argument(1)).value_or(itimerval{});
    const std::optional<Nanos> delay = ToNanos(wanted.it_value);
    const std::optional<Nanos> interval = ToNanos(wanted.it_interval);
    if (!delay || !interval) return -EINVAL;
    Arm(alarm, *delay, *interval);
  }
  return thread.PokeIfWanted(sets ? 2 : 1, itimerval{ToTimeval(old.it_interval),
                                                     ToTimeval(old.it_value)});
}

Answer ProcessTimers::SetTime(RealThread& thread, Entry& entry) {
  const std::optional<itimerspec> wanted =
      thread.Peek<itimerspec>(thread.argument(2));
  if (!wanted) return -EFAULT;
  std::optional<Nanos> delay = sim::ToNanos(wanted->it_value);
  const std::optional<Nanos> interval = sim::ToNanos(wanted->it_interval);
  if (!delay || !interval) return -EINVAL;
  if (*delay != 0 && (thread.argument(1) & TIMER_ABSTIME) != 0) {
    delay =
        std::max<Nanos>(*delay - StartOfClock(entry.clock) - waits_.now(), 1);
  }
  const itimerspec old = SettingOf(entry);
  if (entry.fd >= 0) {  // Setting it clears its count.
    entry.unannounced = 0;
    const itimerspec mark = {.it_interval = {kAlarmId - entry.id, 0}};
    timerfd_settime(thread.borrowed.back().get(), 0, &mark, nullptr);
  }
  Arm(entry, *delay, *interval);
  return thread.PokeIfWanted(3, old);
}

itimerspec ProcessTimers::SettingOf(const Entry& entry) const {
  const Nanos left =
      entry.pending() ? std::max<Nanos>(entry.due - waits_.now(), 1) : 0;
  return {ToTimespec(entry.interval), ToTimespec(left)};
}

void ProcessTimers::Arm(Entry& entry, Nanos delay, Nanos interval) {
  entry.Cancel();
  entry.interval = interval;
  entry.due = waits_.After(delay);
  if (delay != 0 && entry.due != kNever) {
    waits_.scheduler().Set(entry, waits_.Stretch(entry.due));
  }
}

void ProcessTimers::Expire(Entry& entry) {
  waits_.NoteTicks();
  const Nanos late = waits_.now() - entry.due;
  const int64_t missed = entry.interval == 0 ? 0 : late / entry.interval;

  if (entry.interval != 0) {
    Arm(entry, entry.interval - late % entry.interval, entry.interval);
  }
  if (entry.fd < 0) {
    SendSignal(entry, missed);
  } else if (!AddTicks(entry, 1 + missed)) {
    entries_.erase({0, entry.id});
  }
}

// Not valid once every process has closed it.
remote::Fd ProcessTimers::FindDescriptor(Entry& entry) {
  remote::Fd copy;
  const auto is_at = [&](const RealProcess& process, int fd) {
    if (process.threads.empty()) return false;
    copy = process.threads.front()->CopyDescriptor(fd);
    itimerspec mark = {};
    return timerfd_gettime(copy.get(), &mark) == 0 &&
           mark.it_interval.tv_sec == kAlarmId - entry.id;
  };
  if (is_at(*entry.process, entry.fd)) return copy;
  for (const RealProcess* process : turns_.processes()) {
    for (const int fd : process->threads.front()->Descriptors()) {
      if (!is_at(*process, fd)) continue;
      entry.process = process;
      entry.fd = fd;
      return copy;
    }
  }
  return {};
}

bool ProcessTimers::AddTicks(Entry& entry, uint64_t ticks) {
  const remote::Fd copy = FindDescriptor(entry);
  pollfd unread = {copy.get(), POLLIN, 0};
  if (poll(&unread, 1, 0) <= 0)
    return ioctl(copy.get(), kSetTicks, &ticks) == 0;
  entry.unannounced += ticks;
  return true;
}

void ProcessTimers::BeforeRead(RealThread& thread) {
  if (std::ranges::none_of(entries_, [](const auto& entry) {
        return entry.second.unannounced != 0;
      }))
    return;
  Entry* const entry = OfDescriptor(thread);
  if (entry == nullptr || entry->unannounced == 0) return;
  const std::string info =
      thread.ReadProcFile(absl::StrCat("fdinfo/", thread.int_argument(0)));
  const uint64_t ticks =
      NumberAfter(info, "ticks:") + std::exchange(entry->unannounced, 0);
  ioctl(thread.borrowed.back().get(), kSetTicks, &ticks);
}

void ProcessTimers::SendSignal(Entry& entry, int64_t missed) {
  const sigevent& event = entry.event;
  if (event.sigev_notify == SIGEV_NONE) return;
  const RealProcess& process = *entry.process;
  const bool to_thread = event.sigev_notify == SIGEV_THREAD_ID;
  const auto target =
      to_thread ? std::ranges::find(process.threads, event._sigev_un._tid,
                                    &RealThread::inner_tid)
                : process.threads.begin();
  if (target == process.threads.end()) return;
  // A timer has at most one signal on its way.
  const bool pending =
      entry.interval != 0 &&
      ((*target)->PendingSignals() & SignalBit(event.sigev_signo)) != 0;
  entry.overrun = static_cast<int>(
      std::min<int64_t>(missed + (pending ? entry.overrun + 1 : 0), INT_MAX));
  if (pending) return;
  siginfo_t signal = {.si_signo = event.sigev_signo, .si_code = SI_TIMER};
  signal.si_timerid = static_cast<int>(entry.id);
  signal.si_overrun = entry.overrun;
  signal.si_value = event.sigev_value;
  if (to_thread) {
    syscall(SYS_rt_tgsigqueueinfo, process.pid, (*target)->tid, signal.si_signo,
            &signal);
  } else {
    syscall(SYS_rt_sigqueueinfo, process.pid, signal.si_signo, &signal);
  }
  on_signal_();
}

}  // namespace faultline::sim
