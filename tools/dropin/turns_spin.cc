// Finds out whether a thread spins on memory, by watching it one instruction at
// a time. If its registers go round in a short cycle, only another
// thread or the NIC can end the loop, so it makes no difference when it is cut
// off. The same goes for a counter on which no branch depends. Anything else is
// a computation, and keeps its turn.
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>

#include "tools/dropin/turns.h"
#include "verbs_sim/remote/hypercall.h"

#ifdef __x86_64__
namespace faultline::dropin {
namespace {

using sim::remote::SpinKind;

constexpr greg_t kTrapFlag = 0x100;
constexpr greg_t kStatusFlags = 0x8d5;
constexpr int kMostInstructions = 1 << 17;
// A longer loop that pauses is always a backoff, whichever is seen first.
constexpr int kLongestCycleWithPause = 128;
constexpr int kFewestInstructions = 16;
// The parity of a counter shows within this many turns of its loop.
constexpr int kTurnsOfACycle = 4;
constexpr int kTurnsOfACounter = 8;
constexpr uint64_t kLargestCount = 7;

using History = std::array<uint64_t, kMostInstructions>;

// One thread runs at a time, so they share this.
struct Watch {
  bool on = false;
  int count = 0;
  int budget = 0;
  bool counters = false;
  bool backoff = false;
  bool saw_pause = false;
  // Once it is known to spin: the cycle, and how far it is to the next cut.
  const History* history = nullptr;
  int period = 0;
  uint64_t cycle = 0;  // The sum over one period.
  int steps_to_cut = 0;
  bool was_cut = false;
};
constinit Watch watch;
constinit History states = {};  // All that it has.
constinit History paths = {};   // Where it is, and what its branches see.
constinit History sums = {};    // Of its registers.
// The loop in which this thread was last found counting its turns.
constinit thread_local uint64_t counting_loop
    __attribute__((tls_model("initial-exec"))) = 0;

uint64_t Mix(uint64_t hash, uint64_t word) {
  return std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 29);
}

const uint8_t* CodeAt(const mcontext_t& registers) {
  return std::bit_cast<const uint8_t*>(registers.gregs[REG_RIP]);
}

// A system call, or rdtsc, may end the turn by itself; and pushf would show our
// flag.
bool CanStep(const mcontext_t& registers) {
  const uint8_t* const code = CodeAt(registers);
  const greg_t call = registers.gregs[REG_RAX];
  if (code[0] != 0x0f) return code[0] != 0x9c;
  if (code[1] != 0x05) return code[1] != 0x31;
  return call == SYS_getpid || call == SYS_gettid || call == SYS_getppid;
}

// A conditional jump, move or set.
bool ReadsFlags(const uint8_t* code) {
  if (code[0] == 0x66) ++code;
  if ((code[0] & 0xf0) == 0x40) ++code;  // REX
  if (code[0] != 0x0f) return (code[0] & 0xf0) == 0x70;
  const int kind = code[1] & 0xf0;
  return kind == 0x40 || kind == 0x80 || kind == 0x90;
}

void Record(const mcontext_t& registers) {
  const greg_t flags = registers.gregs[REG_EFL] & kStatusFlags;
  const uint8_t* const code = CodeAt(registers);
  watch.saw_pause |= code[0] == 0xf3 && code[1] == 0x90;
  uint64_t path = Mix(0, registers.gregs[REG_RIP]);
  if (ReadsFlags(code)) path = Mix(path, flags);
  // A string instruction repeats in place until its count runs out.
  if (watch.count > 0 && path == paths[watch.count - 1]) {
    path = Mix(path, registers.gregs[REG_RCX]);
  }
  for (const _libc_xmmreg& vector : registers.fpregs->_xmm) {
    for (const uint32_t lane : vector.element) path = Mix(path, lane);
  }
  for (const uint16_t part : registers.fpregs->_st[0].significand)
    path = Mix(path, part);
  uint64_t state = Mix(path, flags);
  sums[watch.count] = 0;
  for (int i = REG_R8; i <= REG_RSP; ++i) {
    // A system call leaves the flags in R11, and ours with them.
    state = Mix(state, registers.gregs[i] & ~(i == REG_R11 ? kTrapFlag : 0));
    sums[watch.count] += registers.gregs[i];
  }
  paths[watch.count] = path;
  states[watch.count++] = state;
}

// The shortest cycle of which the history is at least `turns`; or 0.
int PeriodOf(const History& history, int turns) {
  for (int period = 1; period * turns <= watch.count; ++period) {
    if (std::equal(&history[period], &history[0] + watch.count, &history[0])) {
      return period;
    }
  }
  return 0;
}

// Whether its registers only count, and do not stride through memory.
bool OnlyCounts(int period) {
  for (int i = watch.count - period; i < watch.count; ++i) {
    if (sums[i] - sums[i - period] + kLargestCount > 2 * kLargestCount)
      return false;
  }
  return true;
}

uint64_t SumOfLastPeriod() {
  const uint64_t* const end = watch.history->data() + watch.count;
  return std::accumulate(end - watch.period, end, uint64_t{0});
}

// Chooses where to cut: at a place that does not depend on where the watch
// began.
void Judge() {
  const History* history = &states;
  int period = PeriodOf(states, kTurnsOfACycle);
  if (period == 0) {
    history = &paths;
    period = PeriodOf(paths, kTurnsOfACounter);
  }
  if (period == 0 || (watch.saw_pause && period > kLongestCycleWithPause))
    return;
  const uint64_t* const last = &(*history)[watch.count - 1];
  const uint64_t* const least = std::min_element(last + 1 - period, last + 1);
  if (history == &paths) {
    if ((!watch.counters && *least != counting_loop) || !OnlyCounts(period))
      return;
    counting_loop = *least;
  }
  watch.history = history;
  watch.period = period;
  watch.cycle = SumOfLastPeriod();
  watch.steps_to_cut = static_cast<int>((period - (last - least)) % period);
}

void Cut(SpinKind kind) {
  sim::remote::Hypercall(sim::remote::HypercallOp::kSpin,
                         {static_cast<uint64_t>(kind)});
}

// Whether to go on watching.
bool Step(const mcontext_t& registers) {
  if (!CanStep(registers)) return false;
  if (watch.period == 0) {
    Record(registers);
    if (watch.count >= kFewestInstructions &&
        std::has_single_bit(static_cast<unsigned>(watch.count))) {
      Judge();
    }
    if (watch.period == 0 && watch.count < watch.budget) return true;
    if (watch.period == 0) {
      if (watch.backoff && watch.saw_pause) Cut(SpinKind::kBackoff);
      return false;
    }
  } else if (watch.was_cut) {
    Record(registers);
  }
  if (watch.steps_to_cut-- > 0) return true;
  if (watch.was_cut && SumOfLastPeriod() != watch.cycle) return false;

  Watch again = watch;
  Cut(again.was_cut ? SpinKind::kSame : SpinKind::kNew);
  again.count = 0;
  again.was_cut = true;
  // A turn and a part, so that the cut moves on: the loop may hold a spin lock.
  again.steps_to_cut = again.period + (again.period * 5 / 13 | 1) - 1;
  watch = again;
  return true;
}

void Continue(mcontext_t& registers) {
  watch.on = watch.on && Step(registers);
  greg_t& flags = registers.gregs[REG_EFL];
  flags = watch.on ? flags | kTrapFlag : flags & ~kTrapFlag;
}

}  // namespace

bool TakeSpinProbe(const siginfo_t& signal, mcontext_t& registers) {
  if (signal.si_errno != sim::remote::kHypercallMagic) return false;
  const auto probe = std::bit_cast<sim::remote::SpinProbe>(signal.si_int);
  if (probe.force) {
    Cut(SpinKind::kForced);
  } else if ((registers.gregs[REG_EFL] & kTrapFlag) == 0) {
    watch = {
        .on = true,
        .budget = std::min(1 << probe.instructions_log2, kMostInstructions),
        .counters = probe.counters,
        .backoff = probe.backoff};
    // Not recorded: no step stops just after a system call, as a signal may.
    if (CanStep(registers)) registers.gregs[REG_EFL] |= kTrapFlag;
  }
  return true;
}

bool TakeSingleStep(const siginfo_t& signal, mcontext_t& registers) {
  if (signal.si_code != TRAP_TRACE) return false;
  Continue(registers);
  return true;
}

}  // namespace faultline::dropin
#endif
