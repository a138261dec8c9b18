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
constexpr Nanos kMostTimeBetweenProbes = 500 * kMillisecond;
constexpr uint16_t kFewestInstructions = 32;
constexpr uint16_t kMostInstructions = 2048;

// Each is CPU time in one turn. The first outlasts a fork or a connect; the
// second, a scan of memory, which looks like a loop that counts.
constexpr Nanos kLongestSystemCall = 2 * kMillisecond;
constexpr Nanos kLongestScan = 200 * kMillisecond;
constexpr Nanos kLongestComputation = 10 * kSecond;

Nanos CpuTimeOf(const RealProcess& process) {
  clockid_t clock = 0;
  timespec used = {};
  if (clock_getcpuclockid(process.pid, &clock) == 0)
    clock_gettime(clock, &used);
  return used.tv_sec * kSecond + used.tv_nsec;
}

}  // namespace

SpinProber::SpinProber(const RealThread& thread, bool in_kernel)
    : thread_(thread),
      next_probe_(in_kernel ? kLongestSystemCall : 0),
      interval_(thread.has_spun ? kFirstIntervalOfSpinner : kFirstInterval),
      instructions_(kFewestInstructions) {}

void SpinProber::Look() {
  interval_ = std::min(2 * interval_, kLongestInterval);
  if (thread_.process.environment == 0) return;
  const Nanos cpu = CpuTimeOf(thread_.process);
  if (!cpu_at_first_look_) cpu_at_first_look_ = cpu;
  const Nanos used = cpu - *cpu_at_first_look_;
  if (used < next_probe_) return;
  // Watching is a thousand times slower than running.
  next_probe_ = used + std::min(used, kMostTimeBetweenProbes);

  siginfo_t signal = {.si_signo = remote::kSpinSignal,
                      .si_errno = remote::kHypercallMagic,
                      .si_code = SI_QUEUE};
  signal.si_int = std::bit_cast<int>(
      remote::SpinProbe{.instructions = instructions_,
                        .counters = used >= kLongestScan,
                        .force = used >= kLongestComputation});
  syscall(SYS_rt_tgsigqueueinfo, thread_.process.pid, thread_.tid,
          signal.si_signo, &signal);
  instructions_ = std::min<uint16_t>(2 * instructions_, kMostInstructions);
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
