#include "verbs_sim/process/turns.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "verbs_sim/process/vdso.h"

namespace faultline::sim {
namespace {

using State = RealThread::State;

constexpr Nanos kTickInterval = 20 * kMillisecond;
// Nothing announces that a thread has ended, or has blocked in the kernel.
constexpr Nanos kFirstLook = 20 * kMicrosecond;

bool SharesMemory(const RealThread& parent) {
  switch (parent.call.number) {
    case SYS_clone:
      return (parent.argument(0) & CLONE_VM) != 0;
    case SYS_clone3:
      return (parent.Peek<uint64_t>(parent.argument(0)).value_or(0) &
              CLONE_VM) != 0;
    default:
      return parent.call.number == SYS_vfork;
  }
}

// A parked thread sleeps interruptibly until the kernel chooses it for a
// signal, and from then on only a fatal one wakes it.
bool IsChosenForSignal(pid_t tid, char state) {
  while (state == 'R') {
    sched_yield();
    state = StatusOfThread(tid).state;
  }
  return state == 'D';
}

}  // namespace

std::vector<RealThread*> Turns::threads() const {
  std::vector<RealThread*> all;
  for (const RealProcess* process : live_) {
    all.insert(all.end(), process->threads.begin(), process->threads.end());
  }
  return all;
}

void Turns::Start() {
  while (born_.empty() && Tick()) Receive(kTickInterval);
  Settle();
}

void Turns::Run(RealThread& thread, Answer answer, bool others_paused) {
  assert(thread.state == State::kParked && running_.empty());
  while (thread.reissued && !thread.dead() && Tick()) Receive(kTickInterval);
  if (thread.dead() || !going_) return;
  holder_ = &thread;
  if (!answer) passed_ = FindSystemCall(thread.call.number)->family;
  shares_memory_ = passed_ == CallFamily::kBirth && SharesMemory(thread);
  signals_sent_ =
      passed_ == CallFamily::kSignal &&
      (thread.call.number != SYS_kill || thread.int_argument(1) != 0);
  prober_.emplace(thread, /*in_kernel=*/!answer, others_paused);
  thread.borrowed.clear();
  thread.interrupted = false;
  MarkRunning(thread);
  listener_.Reply(thread.call, answer);
  Settle();
}

void Turns::NoteSignal() {
  signals_sent_ = true;
  Settle();
}

bool Turns::Tick() {
  timespec coarse = {};  // Unlike the others, this clock needs no rdtsc.
  clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  const Nanos now = coarse.tv_sec * kSecond + coarse.tv_nsec;
  if (!start_) start_ = now;
  if (going_ && now >= next_tick_) {
    next_tick_ = now + kTickInterval;
    if (debugged_) ServeDebugger();
    going_ = observer_.OnTick(now - *start_);
  }
  return going_;
}

// Attaching sends each thread SIGSTOP, which it cannot take while it is parked.
void Turns::ServeDebugger() {
  debugged_ = true;
  while (running_.empty() && Receive(0)) {
  }
  for (RealThread* thread : threads()) {
    if (thread->state != State::kParked || thread->reissued) continue;
    const ThreadStatus status = StatusOfThread(thread->tid);
    if (status.traced && status.state == 'D') {
      thread->reissued = listener_.Reply(thread->call, kRestartAlways);
    }
  }
}

std::string Turns::StackOf(RealThread& thread,
                           stacks::StoppedProcess& process) {
  const auto await_reissue = [&] {
    while (thread.reissued && Receive(kSecond)) {
    }
  };
  await_reissue();
  std::string addresses = process.StackOf(thread.tid, [&] {
    if (thread.state != State::kParked) return;
    thread.reissued = listener_.Reply(thread.call, kRestartAlways);
  });
  await_reissue();
  return addresses;
}

// Each stage may set threads running, after which the earlier ones repeat.
void Turns::Settle() {
  do {
    AwaitRunning();
    if (passed_ == CallFamily::kBirth && born_.empty()) FindNewborn();
    if (running_.empty() && std::exchange(signals_sent_, false)) {
      children_changed_ = true;
      LookForSignals();
    }
    if (running_.empty()) LookAtKernelWaits();
  } while (Tick() && (!running_.empty() || signals_sent_));
  if (going_) Announce();
}

void Turns::AwaitRunning() {
  for (Nanos look = kFirstLook; !running_.empty() && Tick();) {
    const bool ends_unseen = passed_ == CallFamily::kChildWait ||
                             (passed_ && holder_->call.number == SYS_exit) ||
                             (shares_memory_ && !born_.empty() &&
                              &born_[0]->process != &holder_->process);
    const bool ordinary = running_ == std::vector{holder_} && !ends_unseen;
    if (Receive(ordinary ? prober_->interval() : look)) continue;
    look = std::min(2 * look, kTickInterval);
    for (RealThread* thread : std::vector(running_)) LookAt(*thread);
  }
}

// False if no call came in time, or a process that was running has ended.
bool Turns::Receive(Nanos patience) {
  std::array<pollfd, 2> waits = {
      pollfd{listener_.fd(), POLLIN, 0},
      pollfd{running_.empty() ? -1 : running_[0]->process.pidfd.get(), POLLIN,
             0}};
  const timespec limit = {patience / kSecond, patience % kSecond};
  ppoll(waits.data(), waits.size(), &limit, nullptr);
  if ((waits[0].revents & POLLIN) == 0) return false;
  if (const std::optional<TrappedCall> call = listener_.Receive())
    Arrive(*call);
  return true;
}

void Turns::Arrive(const TrappedCall& call) {
  const auto known = by_tid_.find(call.thread);
  RealThread* thread =
      known == by_tid_.end() ? &Adopt(call.thread) : known->second;
  if (std::exchange(thread->reissued, false)) {
    thread->call.id = call.id;
    return;
  }
  // A thread that execs takes the id of its process, whose other threads die.
  if (passed_ == CallFamily::kExec && call.thread == holder_->process.pid &&
      thread != holder_) {
    Bury(*thread);
    by_tid_.erase(std::exchange(holder_->tid, call.thread));
    holder_->inner_tid = holder_->process.inner_pid;
    holder_->pidfd = {};
    thread = by_tid_[call.thread] = holder_;
  }
  if (thread == holder_ && prober_->ProbeIsPending()) {
    listener_.Reply(call, kRestartAlways);
    return;
  }
  if (thread == holder_ && passed_ == CallFamily::kExec) signals_sent_ = true;
  if (thread != holder_) changed_.push_back(thread);
  std::erase(running_, thread);
  std::erase(in_kernel_, thread);
  thread->state = State::kParked;
  thread->faces_outside = false;
  thread->call = call;
}

RealThread& Turns::Adopt(pid_t tid) {
  const ThreadStatus status = StatusOfThread(tid);
  const auto found =
      std::ranges::find(live_, status.process, &RealProcess::pid);
  RealProcess* process = found == live_.end() ? nullptr : *found;
  const bool is_new = process == nullptr;
  if (is_new) {
    process = live_.emplace_back(&all_processes_.emplace_back());
    process->pid = tid;
    process->inner_pid = status.inner_tid;
    process->pidfd = remote::OpenPidfd(tid, 0);
    process->address_space = ++address_spaces_;
  }
  if (is_new && holder_ != nullptr) {
    const RealProcess& parent = holder_->process;
    if (shares_memory_) process->address_space = parent.address_space;
    process->program = parent.program;
    process->image = parent.image;
    process->environment = parent.environment;
    process->lease = parent.lease;
  }
  RealThread& thread = all_threads_.emplace_back(*process);
  thread.tid = tid;
  thread.inner_tid = status.inner_tid;
  // PIDFD_THREAD, of Linux 6.9, still works when the main thread has ended.
  if (!is_new) thread.pidfd = remote::OpenPidfd(tid, O_EXCL);
  // The leader, come back by another thread's exec, is no birth; see Arrive.
  if (passed_ != CallFamily::kExec) {
    thread.number = ++process->threads_made;
    born_.push_back(&thread);
  }
  process->threads.push_back(&thread);
  MarkRunning(thread);
  return *(by_tid_[tid] = &thread);
}

// The parent has come to rest first, or its clone has failed.
void Turns::FindNewborn() {
  std::vector<std::string> ids =
      absl::StrSplit(holder_->ReadProcFile("children"), ' ');
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(
           absl::StrCat("/proc/", holder_->process.pid, "/task"), error)) {
    ids.push_back(entry.path().filename());
  }
  for (const std::string& id : ids) {
    pid_t tid = 0;
    if (absl::SimpleAtoi(id, &tid) && !by_tid_.contains(tid) &&
        !StatusOfThread(tid).ended()) {
      Adopt(tid);
    }
  }
}

void Turns::MarkRunning(RealThread& thread) {
  thread.state = State::kRunning;
  std::erase(in_kernel_, &thread);
  running_.push_back(&thread);
}

void Turns::LookAt(RealThread& thread) {
  if (thread.state != State::kRunning) return;
  const ThreadStatus status = StatusOfThread(thread.tid);
  if (status.ended()) {
    // One that execs loses its own id, and is about to arrive under another.
    if (&thread == holder_ && passed_ == CallFamily::kExec &&
        !StatusOfThread(thread.process.pid).ended()) {
      return;
    }
    signals_sent_ |= thread.call.number != SYS_exit;
    Bury(thread);
  } else if (WaitsInKernel(thread, status.state)) {
    std::erase(running_, &thread);
    in_kernel_.push_back(&thread);
    thread.state = State::kInKernel;
    children_changed_ = true;
    // A parent hears of a child that has stopped.
    signals_sent_ |= status.state == 'T';
  } else if (&thread == holder_ && status.state == 'R' && !status.traced &&
             (passed_ != CallFamily::kBirth || !born_.empty())) {
    prober_->Look();
  }
}

// Any other sleep, such as for the disk, ends by itself, and keeps the turn.
bool Turns::WaitsInKernel(RealThread& thread, char state) {
  if (state == 'T' || (state == 't' && !debugged_)) {
    thread.wait = {.kind = WaitKind::kNamed, .what = "SIGCONT"};
    thread.kernel_call.reset();
    return true;
  }
  if (state != 'S' && state != 'D') return false;
  const std::string line = thread.ReadProcFile("syscall");
  char* end = nullptr;
  const SystemCall* call = FindSystemCall(std::strtol(line.c_str(), &end, 10));
  if (end == line.c_str() || call == nullptr) return false;
  if ((thread.faces_outside && call->number == thread.call.number) ||
      call->family == CallFamily::kLook)
    return false;
  // The parent of a vfork sleeps until its child execs.
  const bool in_vfork = call->family == CallFamily::kBirth &&
                        (&thread != holder_ || !born_.empty());
  if (state == 'D' && !in_vfork) return false;
  if (call->family == CallFamily::kExec || call->family == CallFamily::kExit) {
    return false;
  }
  // A call that has yet to be received looks the same.
  while (Receive(0)) {
  }
  if (thread.state == State::kParked) return false;
  thread.kernel_call = call->family;
  thread.wait = {.kind = WaitKind::kSystemCall,
                 .what = std::string(call->name)};
  return true;
}

// The kernel marks a thread as runnable within the call that wakes it, so one
// that still sleeps now has not been woken by this turn.
void Turns::LookAtKernelWaits() {
  const bool children_changed = std::exchange(children_changed_, false);
  for (RealThread* thread : std::vector(in_kernel_)) {
    if (thread->state != State::kInKernel ||
        (thread->kernel_call == CallFamily::kChildWait && !children_changed)) {
      continue;
    }
    if (!WaitsInKernel(*thread, StatusOfThread(thread->tid).state) &&
        thread->state == State::kInKernel) {
      MarkRunning(*thread);
    }
  }
  children_changed_ |= children_changed && !running_.empty();
}

void Turns::LookForSignals() {
  for (RealThread* thread : threads()) {
    if (thread->state != State::kParked || thread->reissued) continue;
    const ThreadStatus status = StatusOfThread(thread->tid);
    // In this order: a thread leaves its call before it takes its SIGKILL.
    if ((status.pending & SignalBit(SIGKILL)) != 0 ||
        !listener_.IsParked(thread->call)) {
      thread->call.number = SYS_exit_group;
      thread->borrowed.clear();
      MarkRunning(*thread);
    } else if (status.pending != 0) {
      thread->may_have_signals = true;
      thread->interrupted = (status.pending & ~status.blocked) != 0 &&
                            IsChosenForSignal(thread->tid, status.state);
    }
  }
}

void Turns::Bury(RealThread& thread) {
  RealProcess& process = thread.process;
  thread.state = State::kDead;
  thread.borrowed.clear();
  thread.pidfd = {};
  by_tid_.erase(thread.tid);
  std::erase(running_, &thread);
  std::erase(in_kernel_, &thread);
  std::erase(process.threads, &thread);
  changed_.push_back(&thread);
  if (!process.threads.empty()) return;

  pollfd gone = {process.pidfd.get(), POLLIN, 0};
  const auto patience = static_cast<int>(kTickInterval / kMillisecond);
  while (poll(&gone, 1, patience) <= 0 && Tick()) {
  }
  // The kernel tells the parent under a lock that any wait takes too.
  siginfo_t ignored = {};
  waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT);
  std::erase(live_, &process);
  exited_.push_back(&process);
  signals_sent_ = true;
}

void Turns::Announce() {
  RealThread* const holder = std::exchange(holder_, nullptr);
  const bool tried_exec = std::exchange(passed_, {}) == CallFamily::kExec;
  shares_memory_ = false;
  std::vector<RealThread*> changed = std::exchange(changed_, {});
  std::vector<RealProcess*> exited = std::exchange(exited_, {});
  std::ranges::sort(changed, {}, &RealThread::inner_tid);
  std::ranges::sort(exited, {}, &RealProcess::inner_pid);

  for (RealThread* thread : std::exchange(born_, {})) {
    observer_.OnBirth(*thread, holder);
  }
  if (tried_exec && !holder->dead()) {
    RealProcess& process = holder->process;
    if (std::string image = ImageOf(*holder); image != process.image) {
      process.image = std::move(image);
      process.address_space = ++address_spaces_;
      process.threads_made = holder->number = 1;
      observer_.OnExec(*holder);
    }
  }
  for (RealThread* thread : changed) observer_.OnChange(*thread);
  for (RealProcess* process : exited) {
    observer_.OnExit(*process);
    process->pidfd = {};
  }
}

}  // namespace faultline::sim
