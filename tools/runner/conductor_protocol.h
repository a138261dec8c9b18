// What the conductor asks of the runner. The conductor is the first process of
// a run that has servers or restarts a process: only a process of the run can
// start another there. It asks one question at a time, through a socket.
#ifndef FAULTLINE_TOOLS_RUNNER_CONDUCTOR_PROTOCOL_H_
#define FAULTLINE_TOOLS_RUNNER_CONDUCTOR_PROTOCOL_H_

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <string>

namespace faultline::runner {

// Its words are: the socket; two times in nanoseconds, to let pass after the
// faults and before a leak is believed; the number of servers; those; and the
// client's command.
inline constexpr const char* kConductorProgram = "faultline-conductor";

// Tells it to ask kTakeRestart.
inline constexpr int kRestartSignal = SIGIO;

inline constexpr const char* kClientHost = "client";
// `server` counts from 0.
inline std::string HostOfServer(size_t server) {
  return server == 0 ? "server" : "server" + std::to_string(server + 1);
}

enum class ServicePhase : uint8_t {
  kStarting,
  kFirstClient,
  kSettling,
  kHealthCheck,
  kEnding,
};

struct Question {
  enum Kind : uint8_t {
    kEnter,         // `value` is a ServicePhase.
    kListens,       // Does the server of this number, whose process is `pid`?
    kRestartIsDue,  //
    // The number of a server to start again; or kOtherProcess, followed by its
    // folder, its program, its words, an empty word and its environment, each
    // with a zero; or kNobody.
    kTakeRestart,
    kStopFaults,    // Has any fired?
    kMustServe,     // Can the servers be expected to, after those faults?
    kUnhealthy,     // A health check has exited with this status.
    kServerExited,  // With this status, by itself.
    kServerLeft,    // The same, for one that had listened.
    kCountObjects   // Gives a Census.
  };
  static constexpr int32_t kNobody = -1;
  static constexpr int32_t kOtherProcess = -2;

  Kind kind = kEnter;
  int32_t value = 0;
  int32_t pid = 0;
};

// What the conductor must do before the servers' objects can be judged.
enum class Census : uint8_t { kDone, kAnotherClient, kWaitLonger };

// An answer is an int32_t, and perhaps more.
inline constexpr size_t kLongestAnswer = 128 << 10;

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_CONDUCTOR_PROTOCOL_H_
