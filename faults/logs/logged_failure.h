// What one message in a log says went wrong.
#ifndef FAULTLINE_FAULTS_LOGS_LOGGED_FAILURE_H_
#define FAULTLINE_FAULTS_LOGS_LOGGED_FAILURE_H_

#include <cstdint>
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
           (queue != kAny) + (opcode != kAny) + completed.has_value();
  }

  std::optional<Where> call = {};
  int to = kAny;
  int error = 0;
  // The errno was printed as text, so it may be left from an earlier call.
  bool may_be_stale = false;

  int status = kAny;
  uint32_t vendor_err = 0;
  int queue = kAny;
  int opcode = kAny;
  std::optional<uint64_t> completed = {};  // Completions before this one.

  int event = kAny;
  int cm_event = kAny;

  absl::string_view guess = {};  // What the format can only assume.
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_LOGGED_FAILURE_H_
