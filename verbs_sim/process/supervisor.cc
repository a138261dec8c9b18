#include "verbs_sim/process/supervisor.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "verbs_sim/process/rdtsc_trap.h"
#include "verbs_sim/process/system_calls.h"
#include "verbs_sim/process/vdso.h"
#include "verbs_sim/remote/hypercall.h"

namespace faultline::sim {
namespace {

using remote::HypercallOp;

// The virtual time that each takes. A verb of the control path goes through the
// kernel to the NIC's firmware.
constexpr Nanos kDataVerbTime = 100;
constexpr Nanos kControlVerbTime = 20 * kMicrosecond;
constexpr Nanos kStartTime = 30 * kMicrosecond;
// For a thread whose pause an exit has cut short.
constexpr Nanos kTimeBeforeExit = kMillisecond;

constexpr int64_t kMostTimelessCalls = 4096;
constexpr int64_t kTimelessCallsInAPoll = 16;

// For Waits::Idle. Each look at a spin costs much more than a poll.
constexpr int kPollShare = 8;
constexpr int kSpinShare = 2;
constexpr Nanos kForcedIdle = kSecond;

// While a thread idles, its loop goes round once in this time, unseen, in case
// it counts its polls.
constexpr Nanos kFreePollTime = 10 * kMicrosecond;
constexpr Nanos kMostFreePolls = 65536;

}  // namespace

Supervisor::Supervisor(Core& core, remote::Fd listener,
                       remote::SharedState& shared, BootstrapFaults* faults,
                       Owner& owner)
    : core_(core),
      scheduler_(core.scheduler()),
      shared_(shared),
      owner_(owner),
      turns_(std::move(listener), *this),
      waits_(scheduler_, [&owner] { return owner.progress(); }),
      steps_(waits_, core.choices(),
             [&owner](const ThreadStep& step) { return owner.PauseAt(step); }),
      clocks_(waits_, steps_),
      futexes_(waits_, steps_),
      timers_(waits_, turns_, [this] { NoteSignal(); }),
      polls_(waits_, steps_),
      tcp_(waits_, steps_, faults),
      transfers_(waits_, steps_, tcp_),
      leases_(turns_, waits_, steps_, shared),
      caller_(scheduler_.current_task()) {}

Supervisor::~Supervisor() { scheduler_.Shutdown(); }

Supervisor::End Supervisor::Run() {
  const MatchingRdtscTrap trap;
  if (current_ == nullptr) turns_.Start();
  while (turns_.Tick() && !stopped_) {
    if (std::exchange(signals_sent_, false)) {
      turns_.NoteSignal();
      continue;
    }
    const Nanos stride = std::max(kSecond, waits_.quiet_time() / 8);
    const WaitResult result = scheduler_.Oversee(Later(waits_.now(), stride));
    if (stopped_ || signals_sent_) continue;
    if (result == WaitResult::kHang) return End::kDeadlock;
    if (waits_.HasStalled(turns_.threads())) return End::kStall;
  }
  return End::kStopped;
}

void Supervisor::Stop() {
  stopped_ = true;
  scheduler_.Wake(caller_);
}

void Supervisor::NoteSignal() {
  signals_sent_ = true;
  scheduler_.Wake(caller_);
}

bool Supervisor::OnTick(Nanos real_time) {
  if (!stopped_) owner_.OnTick(real_time);
  return !stopped_;
}

// ---- Births and deaths.

void Supervisor::OnBirth(RealThread& thread, const RealThread* parent) {
  RealProcess& process = thread.process;
  if (parent == nullptr) current_ = &thread;
  if (thread.number == 1) {
    process.random = Generator(Generator(core_.options().seed).Next() ^
                               Generator(process.inner_pid).Next());
  }
  scheduler_.Spawn(kNoHost, "a real thread", TaskRole::kBackground,
                   [this, &thread] { Proxy(thread); });
}

void Supervisor::OnExec(RealThread& thread) {
  RealProcess& process = thread.process;
  process.program =
      std::string(absl::StripAsciiWhitespace(thread.ReadProcFile("comm")));
  process.environment = process.lease = 0;
  process.number = 0;
  timers_.OnExec(process);
  status_.Update(RedirectVdso(thread));
  if (!status_.ok()) Stop();
  owner_.OnExec(process);
}

void Supervisor::OnChange(RealThread& thread) {
  if (thread.dead()) futexes_.WakeChanged();
  if (thread.proxy != nullptr) scheduler_.Wake(*thread.proxy);
  if (thread.dead()) thread.proxy = nullptr;
}

void Supervisor::OnExit(RealProcess& process) {
  timers_.OnExit(process);
  scheduler_.Notify(kNoHost);
  owner_.OnExit(process);
}

// ---- Calls.

void Supervisor::Proxy(RealThread& thread) {
  if (thread.dead()) return;
  thread.proxy = &scheduler_.current_task();
  steps_.Before(thread, "start", kStartTime);
  while (!thread.dead()) {
    if (stopped_ || thread.state != RealThread::State::kParked) {
      if (thread.state == RealThread::State::kInKernel &&
          thread.kernel_call.value_or(CallFamily::kBirth) !=
              CallFamily::kBirth &&
          thread.kernel_call != CallFamily::kChildWait) {
        doubts_.insert(absl::StrCat(thread.process.program, " ",
                                    thread.wait.ToString(),
                                    ", a wait that the kernel ends"));
      }
      scheduler_.Block(kNever, WaitKind::kTurn);
      continue;
    }
    // A loop of calls that take no time must not keep the others from running.
    if (thread.timeless_calls >= kMostTimelessCalls) {
      waits_.Poll(thread, {.kind = WaitKind::kAnything});
      thread.timeless_calls -= kTimelessCallsInAPoll;
    }
    const Nanos served = waits_.now();
    thread.backs_off = false;
    Answer answer = thread.dead() ? kPassOn : Serve(thread);
    thread.timeless_calls =
        waits_.now() == served ? thread.timeless_calls + 1 : 0;
    if (thread.postponed_call == thread.call.number) {
      if (answer == -EINTR || answer == kRestartIfAsked ||
          answer == kRestartUnlessHandled) {
        answer = kRestartAlways;
      } else {
        thread.postponed_call.reset();
      }
    }
    if (std::exchange(signals_sent_, false)) turns_.NoteSignal();
    if (thread.dead() || stopped_) continue;
    current_ = &thread;
    shared_.virtual_now_ns = waits_.now();
    shared_.free_polls = std::exchange(free_polls_, 0);
    ++turn_count_;
    if (!shared_.wants_steps_after && !owner_.Watches(thread))
      leases_.Grant(thread);
    turns_.Run(thread, answer, waits_.any_paused());
    owner_.OnTurnEnd(thread.process);
    leases_.Collect(thread);
  }
}

Answer Supervisor::Serve(RealThread& thread) {
  const SystemCall& call = *FindSystemCall(thread.call.number);
  switch (call.family) {
    case CallFamily::kFutex:
      return futexes_.Call(thread);
    case CallFamily::kSleep:
      return clocks_.Sleep(thread);
    case CallFamily::kYield:
      waits_.Poll(thread, {.kind = WaitKind::kAnything});
      return 0;
    case CallFamily::kClock:
      return clocks_.Read(thread);
    case CallFamily::kTimer:
      return timers_.Call(thread);
    case CallFamily::kPoll:
      return polls_.Call(thread);
    case CallFamily::kSignalWait:
      return polls_.AwaitSignal(thread);
    case CallFamily::kRead:
      timers_.BeforeRead(thread);
      [[fallthrough]];
    case CallFamily::kAccept:
      return transfers_.Read(thread);
    case CallFamily::kWrite:
      return transfers_.Write(thread);
    case CallFamily::kSocket:
      return tcp_.Call(thread);
    case CallFamily::kRandom:
      return WriteRandomBytes(thread, thread.argument(0), thread.argument(1));
    case CallFamily::kPrctl:
      if (thread.argument(0) != remote::kHypercallMagic) return kPassOn;
      return ServeHypercall(thread);
    case CallFamily::kExit:
      Exit(thread);
      return kPassOn;
    case CallFamily::kChildWait:
      if ((thread.argument(call.number == SYS_wait4 ? 2 : 3) & WNOHANG) != 0) {
        waits_.Poll(thread, {.kind = WaitKind::kSystemCall, .what = "wait"});
      }
      return kPassOn;
    case CallFamily::kSignal:
      if (call.number == SYS_kill && thread.int_argument(1) == 0) {
        waits_.Poll(thread, {.kind = WaitKind::kSystemCall, .what = "kill"});
        return kPassOn;
      }
      if (call.number == SYS_tgkill && thread.int_argument(2) == SIGABRT) {
        owner_.BeforeExit(thread, SIGABRT);
      }
      [[fallthrough]];
    case CallFamily::kBirth:
    case CallFamily::kExec:
      steps_.Before(thread, call.name);
      return kPassOn;
    default:
      return kPassOn;
  }
}

void Supervisor::Exit(RealThread& thread) {
  steps_.Before(thread, "exit");
  if (thread.call.number != SYS_exit_group || thread.dead()) return;
  owner_.BeforeExit(thread, 0);
  // Otherwise a pause would hide the very race that it is there to show.
  RealProcess& process = thread.process;
  process.exiting = true;
  if (std::ranges::any_of(process.threads, &RealThread::paused)) {
    waits_.Spend(thread, kTimeBeforeExit);
  }
}

Answer Supervisor::ServeHypercall(RealThread& thread) {
  std::array<char, sizeof(remote::HypercallWords) + 1> text = {};
  std::memcpy(text.data(), &thread.call.arguments[2], text.size() - 1);
  const absl::string_view name = text.data();
  const auto op = static_cast<HypercallOp>(thread.argument(1));
  if (op >= HypercallOp::kBeforeControl && op < HypercallOp::kAfter &&
      std::exchange(faults_seen_, core_.fault_count()) != core_.fault_count()) {
    waits_.Retry(thread);
  }
  switch (op) {
    case HypercallOp::kHello:
      thread.process.environment = thread.argument(2);
      thread.process.lease = thread.argument(3);
      break;
    case HypercallOp::kJoin:
      owner_.OnJoin(thread.process);
      break;
    case HypercallOp::kRequest:
      current_ = &thread;
      owner_.OnRequest(thread);
      break;
    case HypercallOp::kBeforeControl:
      steps_.Before(thread, name, kControlVerbTime);
      break;
    case HypercallOp::kBeforeData:
      steps_.Before(thread, name, kDataVerbTime);
      break;
    case HypercallOp::kBeforeQuery:
      waits_.Poll(thread,
                  {.kind = WaitKind::kNamed, .what = std::string(name)});
      [[fallthrough]];
    case HypercallOp::kBeforePoll:
      steps_.Before(thread, name, 0);
      break;
    case HypercallOp::kAfter:
      steps_.After(thread, name);
      break;
    case HypercallOp::kEmptyPoll:
      IdleAfterEmptyPoll(thread);
      break;
    case HypercallOp::kSpin:
      IdleInSpin(thread, static_cast<remote::SpinKind>(thread.argument(2)));
      break;
    case HypercallOp::kRdtsc:
      return clocks_.ReadCounter(thread);
    case HypercallOp::kFatal:
      owner_.BeforeExit(thread, thread.int_argument(2));
      break;
    case HypercallOp::kView:
      owner_.BeforeView();
      break;
  }
  return 0;
}

void Supervisor::IdleInSpin(RealThread& thread, remote::SpinKind kind) {
  using enum remote::SpinKind;
  const TaskWait wait = {.kind = WaitKind::kNamed, .what = "memory to change"};
  if (kind == kForced) {
    doubts_.insert(absl::StrCat(thread.process.program,
                                " computed for so long that it was cut off"));
    waits_.Await(thread, [] { return false; }, waits_.After(kForcedIdle), wait);
    return;
  }
  if (kind == kNew) thread.polls = 0;
  thread.has_spun = true;
  thread.backs_off = kind == kBackoff;
  const uint64_t turns = turn_count_;
  const Nanos news = scheduler_.last_news();
  waits_.Idle(thread, wait, kSpinShare);
  if (kind == kBackoff) return;
  // Only another thread or the NIC can end it.
  scheduler_.Await(
      [&] {
        return turn_count_ != turns || scheduler_.last_news() != news ||
               thread.interrupted || thread.dead();
      },
      kNever, WaitKind::kTurn);
}

void Supervisor::IdleAfterEmptyPoll(RealThread& thread) {
  const Nanos start = waits_.now();
  waits_.Idle(thread, {.kind = WaitKind::kEmptyCqs}, kPollShare);
  free_polls_ = static_cast<uint32_t>(
      std::min((waits_.now() - start) / kFreePollTime, kMostFreePolls));
}

}  // namespace faultline::sim
