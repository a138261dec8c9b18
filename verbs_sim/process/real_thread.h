// A process and a thread of a deterministic run, and the ways into them.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_REAL_THREAD_H_
#define FAULTLINE_VERBS_SIM_PROCESS_REAL_THREAD_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/system_calls.h"
#include "verbs_sim/remote/system.h"
#include "verbs_sim/world/choices.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

struct RealThread;
struct Task;

struct RealProcess {
  // "rping (process 1 of server)"; or only "bash" if it has called no verb.
  std::string Describe() const;

  pid_t pid = 0;
  pid_t inner_pid = 0;  // As the run's own processes know it.
  remote::Fd pidfd;
  std::vector<RealThread*> threads;  // Those that live, oldest first.
  int threads_made = 0;
  int address_space = 0;  // The same for processes that share their memory.
  Generator random{0};
  bool exiting = false;
  bool has_accepted = false;

  // Of its present program.
  std::string program;
  std::string image;         // Differs after each exec.
  uint64_t environment = 0;  // Where `environ` is; 0 without our library.
  uint64_t lease = 0;        // Likewise, its TimeLease.
  std::string host;          // These two are set when it joins the run.
  int number = 0;
};

// The bit of `signal` in a mask.
constexpr uint64_t SignalBit(int signal) { return uint64_t{1} << (signal - 1); }

// What /proc says about a thread.
struct ThreadStatus {
  bool ended() const { return state == 'Z' || state == 'X'; }

  char state = 'X';
  pid_t process = 0;
  pid_t inner_tid = 0;
  uint64_t pending = 0;  // For it, or for its process.
  uint64_t blocked = 0;
  bool traced = false;
};

ThreadStatus StatusOfThread(pid_t tid);

struct RealThread {
  enum class State : uint8_t {
    kParked,    // In `call`, until it is answered.
    kRunning,   // Or dying.
    kInKernel,  // In a wait that the kernel ends, or stopped.
    kDead,
  };

  explicit RealThread(RealProcess& owner) : process(owner) {}

  bool dead() const { return state == State::kDead; }
  // "thread 2 of rping (process 1 of server)".
  std::string Describe() const;
  std::string ReadProcFile(absl::string_view name) const;

  uint64_t argument(size_t index) const { return call.arguments[index]; }
  int int_argument(size_t index) const {
    return static_cast<int>(call.arguments[index]);
  }

  // Its memory. Each fails for a bad address.
  bool Read(uint64_t address, void* to, size_t length) const;
  bool Write(uint64_t address, const void* from, size_t length) const;
  template <typename T>
  std::optional<T> Peek(uint64_t address) const {
    T value = {};
    return Read(address, &value, sizeof(T)) ? std::optional(value)
                                            : std::nullopt;
  }
  // Gives the answer of a call that does only this.
  template <typename T>
  int64_t Poke(uint64_t address, const T& value) const {
    return Write(address, &value, sizeof(T)) ? 0 : -EFAULT;
  }
  // Stores `value` where an argument points, unless that is null.
  template <typename T>
  int64_t PokeIfWanted(size_t index, const T& value) const {
    return argument(index) == 0 ? 0 : Poke(argument(index), value);
  }

  std::vector<int> Descriptors() const;
  // A copy of one of its descriptors; not valid if it has none such.
  remote::Fd CopyDescriptor(int fd) const;
  // The same, closed when the thread next runs or dies, as the kernel's own
  // reference would be.
  int Borrow(int fd);
  // The signals that wait for it, blocked or not.
  uint64_t PendingSignals();
  // What FAULTLINE_HOST says now, unless it has joined.
  std::string Host() const;

  RealProcess& process;
  pid_t tid = 0;
  pid_t inner_tid = 0;
  int number = 0;  // From 1 in its process, in the order of birth.
  remote::Fd pidfd;
  Task* proxy = nullptr;
  State state = State::kRunning;

  // Its present call.
  TrappedCall call;
  std::vector<remote::Fd> borrowed;
  bool interrupted = false;  // The kernel has chosen it to take a signal.
  bool may_have_signals = false;
  // The call waits for something outside the run, which must not decide who
  // runs next.
  bool faces_outside = false;
  bool reissued = false;  // A debugger has it. It will make the call again.

  // Its present wait.
  TaskWait wait;
  Nanos timeout = kNever;
  // For kInKernel: the call that it is in; nothing if it is stopped.
  std::optional<CallFamily> kernel_call;
  bool paused = false;
  // A signal came while it was paused before this system call. So it takes that
  // first, and then makes the call, as the same step.
  std::optional<int> postponed_call;

  // Since it last did something other than poll.
  int64_t polls = 0;
  Nanos polling_since = 0;
  int64_t timeless_calls = 0;     // In a row.
  int64_t ticks = 0;              // Sleeps and readings of the clock, in a row.
  Nanos last_sleep = 0;           // Its length.
  bool has_read_counter = false;  // And no clock since.
  bool has_spun = false;
  bool backs_off = false;  // Its last call was a SpinKind::kBackoff.
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_REAL_THREAD_H_
