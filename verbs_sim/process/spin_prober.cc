#include "verbs_sim/process/spin_prober.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <ctime>

#include "verbs_sim/remote/hypercall.h"

namespace faultline::sim {
namespace {

constexpr Nanos kFirstIntervalOfSpinner = 50 * kMicrosecond;
constexpr Nanos kFirstInterval = 4 * kMillisecond;
constexpr Nanos kLongestInterval = 64 * kMillisecond;
// The first probes watch 32 to 256 instructions. Later ones take about a
// quarter of the time that the turn has had, since watching is so slow.
constexpr int kFewestInstructionsLog2 = 5;
constexpr int kCheapInstructionsLog2 = 8;
constexpr Nanos kTimeForAnInstruction = 40 * kMicrosecond;

// Each is CPU time in one turn.
constexpr Nanos kLongestSystemCall = 2 * kMillisecond;  // Such as a fork.
constexpr Nanos kLongestScan = 200 * kMillisecond;  // It looks like a counter.
constexpr Nanos kLongestBackoff = 200 * kMillisecond;  // Before it sleeps.
constexpr Nanos kBackoffAgain = 8 * kMillisecond;      // To leave its loop.
constexpr Nanos kLongestComputation = 8 * kSecond;
constexpr Nanos kLongestBesideAPause = kSecond;

Nanos CpuTimeOf(const RealProcess& process) {
  clockid_t clock = 0;
  timespec used = {};
  if (clock_getcpuclockid(process.pid, &clock) == 0)
    clock_gettime(clock, &used);
  return used.tv_sec * kSecond + used.tv_nsec;
}

}  // namespace

SpinProber::SpinProber(const RealThread& thread, bool in_kernel,
                       bool others_paused)
    : thread_(thread),
      next_probe_(thread.backs_off ? kBackoffAgain
                  : in_kernel      ? kLongestSystemCall
                                   : 0),
      interval_(thread.has_spun ? kFirstIntervalOfSpinner : kFirstInterval),
      longest_computation_(others_paused ? kLongestBesideAPause
                                         : kLongestComputation),
      longest_backoff_(thread.backs_off ? kBackoffAgain : kLongestBackoff) {}

void SpinProber::Look() {
  interval_ = std::min(2 * interval_, kLongestInterval);
  if (thread_.process.environment == 0) return;
  const Nanos cpu = CpuTimeOf(thread_.process);
  if (!cpu_at_first_look_) cpu_at_first_look_ = cpu;
  const Nanos used = cpu - *cpu_at_first_look_;
  if (used < next_probe_) return;
  next_probe_ = std::min(2 * used, longest_computation_);
  const int affordable =
      static_cast<int>(
          std::bit_width(static_cast<uint64_t>(used / kTimeForAnInstruction))) -
      1;
  const int instructions_log2 = std::max(
      affordable,
      std::min(kFewestInstructionsLog2 + probes_++, kCheapInstructionsLog2));

  siginfo_t signal = {.si_signo = remote::kSpinSignal,
                      .si_errno = remote::kHypercallMagic,
                      .si_code = SI_QUEUE};
  signal.si_int = std::bit_cast<int>(remote::SpinProbe{
      .instructions_log2 = static_cast<uint8_t>(instructions_log2),
      .counters = used >= kLongestScan,
      .backoff = used >= longest_backoff_,
      .force = used >= longest_computation_});
  syscall(SYS_rt_tgsigqueueinfo, thread_.process.pid, thread_.tid,
          signal.si_signo, &signal);

  sent_ = true;
}

bool SpinProber::ProbeIsPending() {
  if (!sent_) return false;
  const ThreadStatus status = StatusOfThread(thread_.tid);
  sent_ =
      (status.pending & ~status.blocked & SignalBit(remote::kSpinSignal)) != 0;
  return sent_;
}

}  // namespace faultline::sim
