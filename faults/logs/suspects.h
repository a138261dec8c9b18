// The faults that could be behind one failure in a log.
#ifndef FAULTLINE_FAULTS_LOGS_SUSPECTS_H_
#define FAULTLINE_FAULTS_LOGS_SUSPECTS_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "faults/logs/logged_failure.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// The moment for which every suspect's `at` rule waits.
inline constexpr const char* kTrafficMoment = "traffic";

struct Suspects {
  // The likeliest first, each with its guesses as lines of its comment. Only a
  // rule whose position the log gives has a schedule.
  std::vector<Rule> rules;
  // What the line leaves open, if the first rule is only one of several.
  absl::string_view doubt = {};
  // If the failure is never a cause: what it follows from. The rules are then
  // only worth trying.
  absl::string_view follows = {};
  // Why that rule, at the first place where it can, may bring other words.
  absl::string_view caveat = {};
};

// Whether the line reports nothing that went wrong.
bool IsRoutine(const LoggedFailure& failure);

// Whether it is a program's way of asking what a device can do.
bool MayBeProbe(const LoggedFailure& failure);

Suspects SuspectsFor(const LoggedFailure& failure);

// The `expect` line that the failure meets.
Rule ExpectationOf(const LoggedFailure& failure);

// Whether it is EBUSY from destroying what other objects depend on.
bool IsBusyParent(const LoggedFailure& failure);

// Whether only the resolution of a peer's address gives this errno, on a device
// that works.
bool IsAddressError(int error);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_SUSPECTS_H_
