// What one message in a log says went wrong.
#ifndef FAULTLINE_FAULTS_LOGS_LOGGED_FAILURE_H_
#define FAULTLINE_FAULTS_LOGS_LOGGED_FAILURE_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// It is about a call, a completion or an event: one of `call`, `status`,
// `event` and `cm_event` is set.
struct LoggedFailure {
  // How much it says, to choose between readings of a wrapped line.
  int Detail() const {
    return 1 + (error != 0) + (to != kAny) + (vendor_err != 0) +
           (queue != kAny) + (opcode != kAny) + completed.has_value() +
           (reason != 0) + (cm_event_due != kAny);
  }

  // A field that only one of the two gives does not tell them apart.
  bool IsLike(const LoggedFailure& other) const {
    const auto agree = [](int a, int b, int unknown) {
      return a == b || a == unknown || b == unknown;
    };
    return call == other.call && status == other.status &&
           event == other.event && cm_event == other.cm_event &&
           agree(to, other.to, kAny) && agree(error, other.error, 0) &&
           agree(queue, other.queue, kAny) && agree(reason, other.reason, 0);
  }

  bool IsCall(std::initializer_list<Where> calls) const {
    return call && std::ranges::count(calls, *call) != 0;
  }

  std::optional<Where> call = {};
  bool in_prose = false;  // The line does not have the call's name.
  int to = kAny;
  int error = 0;
  // The errno was printed as text, so it may be left from an earlier call.
  bool may_be_stale = false;

  int status = kAny;
  uint32_t vendor_err = 0;
  int queue = kAny;
  int opcode = kAny;
  int qp = kAny;  // As a plan counts them, if the words suggest which.
  std::optional<uint64_t> completed = {};  // Completions before this one.

  int event = kAny;
  int cm_event = kAny;
  int cm_event_due = kAny;           // What the program was waiting for.
  int reason = 0;                    // As Effect::reason.
  bool by_datagram_service = false;  // UNREACHABLE is then a refusal.

  absl::string_view guess = {};  // What the format can only assume.
  // Why the first such call of a program may well not be this one.
  absl::string_view caveat = {};
  // The program has these words for every such call, wherever it is made.
  bool by_wrapper = false;
  bool by_prober = false;  // UCX or libfabric, which first try each device out.
  bool by_kernel = false;  // So no program prints it.
};

inline bool IsAnyOf(int value, std::initializer_list<int> values) {
  return std::ranges::count(values, value) != 0;
}

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_LOGGED_FAILURE_H_
