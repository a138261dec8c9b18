// Parks a thread in a system call, by leaving its seccomp notification
// unanswered. That needs no root and no ptrace.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_SECCOMP_H_
#define FAULTLINE_VERBS_SIM_PROCESS_SECCOMP_H_

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "verbs_sim/remote/system.h"

namespace faultline::sim {

// What a system call returns: a value or a negated errno; or kPassOn, for the
// kernel to carry it out.
using Answer = std::optional<int64_t>;
inline constexpr std::nullopt_t kPassOn = std::nullopt;

// The kernel's own results, for a thread that has a signal to take. They say
// when the call starts again; otherwise it fails with EINTR.
inline constexpr int64_t kRestartIfAsked = -512;
inline constexpr int64_t kRestartAlways = -513;
inline constexpr int64_t kRestartUnlessHandled = -514;

struct TrappedCall {
  uint64_t id = 0;
  pid_t thread = 0;
  int number = 0;
  std::array<uint64_t, 6> arguments = {};
};

// Traps the calls of system_calls.h, in this process and all that it starts.
absl::StatusOr<remote::Fd> InstallSeccompFilter();

class SeccompListener {
 public:
  explicit SeccompListener(remote::Fd listener);

  // Readable when there is a call to receive.
  int fd() const { return listener_.get(); }
  // Nothing if a signal has taken the call back.
  std::optional<TrappedCall> Receive();
  // Both are false if the thread has been killed.
  bool Reply(const TrappedCall& call, Answer answer);
  bool IsParked(const TrappedCall& call) const;

 private:
  remote::Fd listener_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_SECCOMP_H_
