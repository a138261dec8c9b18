// How the libraries inside a command call the supervisor of a deterministic
// run. A hypercall is a prctl that no kernel knows, so anywhere else it only
// fails. This header needs nothing but the C library.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_HYPERCALL_H_
#define FAULTLINE_VERBS_SIM_REMOTE_HYPERCALL_H_

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace faultline::sim::remote {

// The prctl's option. As the last argument of sendmsg, it keeps that call from
// the supervisor; as si_errno, it marks a signal as the supervisor's.
inline constexpr int kHypercallMagic = 0x464c5431;

enum class HypercallOp : uint8_t {
  kHello,    // A program has started. The addresses of `environ` and its
             // TimeLease.
  kJoin,     // A JoinRequest waits in the socket.
  kRequest,  // A call waits in the mailbox.
  // Steps, each with the name of its call.
  kBeforeControl,
  kBeforeData,
  kBeforeQuery,  // Of a call that changes nothing.
  kBeforePoll,   // The same, for a CQ. It takes no time unless that is empty.
  kAfter,
  kEmptyPoll,
  kSpin,   // The thread spins on memory. A SpinKind.
  kRdtsc,  // Returns the counter.
  kFatal,  // The thread is about to die from this signal.
  kView,   // It is about to look at the simulated /sys or /dev.
};

enum class SpinKind : uint8_t {
  kNew,
  kSame,  // It has stayed in its loop since the last kSpin.
  // Its loop has no short cycle, but a pause instruction; so it may end by
  // itself.
  kBackoff,
  kForced,  // It may just as well be computing.
};

// The signal that asks a thread whether it spins. Its default is to be ignored,
// so one that crosses an exec does no harm. Its value is a SpinProbe.
inline constexpr int kSpinSignal = SIGURG;

struct SpinProbe {
  uint8_t instructions_log2;  // How many to watch.
  // A loop that only counts its turns is a spin too; and so is one that pauses.
  bool counters;
  bool backoff;
  bool force;
};

using HypercallWords = std::array<uint64_t, 4>;

// Preserves errno.
inline int64_t Hypercall(HypercallOp op, const HypercallWords& words = {}) {
  const int saved = errno;
  const int64_t result =
      syscall(SYS_prctl, long{kHypercallMagic}, static_cast<long>(op), words[0],
              words[1], words[2], words[3]);
  errno = saved;
  return result;
}

inline void Hypercall(HypercallOp op, std::string_view call) {
  HypercallWords words = {};
  std::memcpy(words.data(), call.data(),
              call.size() < sizeof(words) ? call.size() : sizeof(words));
  Hypercall(op, words);
}

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_HYPERCALL_H_
