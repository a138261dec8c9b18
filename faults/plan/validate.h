// What makes a well-formed rule meaningless. The parser and CheckPlan share
// these checks, so that a plan built in code is held to the same language.
#ifndef FAULTLINE_FAULTS_PLAN_VALIDATE_H_
#define FAULTLINE_FAULTS_PLAN_VALIDATE_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

struct RuleError {
  // The part of the rule at fault: a key or keyword in lower case ("qp",
  // "gone", "until", "at"), or one of the constants below.
  absl::string_view part;
  std::string cause;
  size_t rule = 0;  // Set by ValidateMoments.
};

inline constexpr absl::string_view kNamePart = "NAME:";
inline constexpr absl::string_view kWherePart = "WHERE";
inline constexpr absl::string_view kSchedulePart = "SCHEDULE";
inline constexpr absl::string_view kEffectPart = "EFFECT";

std::optional<RuleError> ValidateRule(const Rule& rule);

// A name that is given twice, never given, or that waits for itself.
std::optional<RuleError> ValidateMoments(absl::Span<const Rule> rules);

// "an errno, hang, ...": the effects that `where` can have.
std::string ListEffects(Where where);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_VALIDATE_H_
