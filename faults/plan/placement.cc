#include "faults/plan/placement.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "faults/plan/actions.h"
#include "faults/plan/format.h"
#include "faults/plan/validate.h"
#include "faults/plan/vocabulary.h"

namespace faultline::faults {
namespace {

// Why `rule` cannot work on `target`; empty if it can.
absl::string_view Obstacle(const Rule& rule, Target target) {
  const Noun noun = rule.where.noun;
  if (target == Target::kHardware &&
      (noun == Noun::kCmCall || noun == Noun::kCmEvent)) {
    return "only the simulated connection manager takes faults";
  }
  if (rule.where.is_step() && target != Target::kRunner) {
    return "only `faultline run` can pause a thread; in a fault matrix, the "
           "seed "
           "orders the tasks";
  }
  switch (target) {
    case Target::kSimulator:
      if (!rule.select.process.empty()) {
        return "process= works only under `faultline run`; use host=";
      }
      break;
    case Target::kRunner:
      if (noun == Noun::kPoint) {
        return "fault points need a fault matrix, not `faultline run`";
      }
      break;
    case Target::kHardware:
      if (noun == Noun::kPacket || noun == Noun::kBootstrap ||
          noun == Noun::kAt || noun == Noun::kFinding ||
          rule.select.kind == kUnsignaled) {
        return "it needs the simulator, and cannot work on hardware";
      }
      break;
  }
  return {};
}

absl::Status Refusal(const Rule& rule, absl::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat("the rule '", FormatRule(rule), "'",
                   rule.line > 0 ? absl::StrCat(" (line ", rule.line, ")") : "",
                   " is refused: ", cause));
}

}  // namespace

FaultStage StageOf(Where where, Action action) {
  switch (where.noun) {
    case Noun::kVerb:
    case Noun::kCmCall:
      return FaultStage::kCall;
    case Noun::kCompletion:
      for (const auto stage : {FaultStage::kExecution, FaultStage::kLanding}) {
        if (InfoOf(action).UseAt(stage) != nullptr) return stage;
      }
      return FaultStage::kPoll;
    case Noun::kEvent:
      return FaultStage::kEvent;
    case Noun::kCmEvent:
      return FaultStage::kCmEvent;
    case Noun::kPacket:
      return FaultStage::kPacket;
    case Noun::kBootstrap:
      return FaultStage::kBootstrap;
    case Noun::kPoint:
      return FaultStage::kPoint;
    case Noun::kFinding:
      return FaultStage::kFinding;
    case Noun::kBefore:
    case Noun::kAfter:
      return FaultStage::kStep;
    case Noun::kAt:
      break;
  }
  return FaultStage::kTime;
}

FaultStage StageOf(const Rule& rule, Target target) {
  const bool polled = rule.where.noun == Noun::kCompletion &&
                      (rule.expect || target == Target::kHardware);
  return polled ? FaultStage::kPoll : StageOf(rule.where, rule.effect.action);
}

bool NeedsDeterminism(const Plan& plan) {
  return plan.deterministic ||
         std::ranges::any_of(plan.rules, [](const Rule& rule) {
           return rule.where.is_step() || rule.where == Noun::kBootstrap;
         });
}

absl::Status CheckPlan(const Plan& plan, Target target) {
  if (target == Target::kHardware &&
      (!plan.device.empty() || !plan.settings.empty())) {
    return absl::InvalidArgumentError(
        "the plan's 'device' and 'set' lines are refused: they describe a "
        "simulated NIC, and cannot work on hardware");
  }
  if (target != Target::kSimulator && !plan.choices.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the plan's 'choices' lines are refused: they are the workload of a "
        "fault matrix's scenario, and cannot work ",
        target == Target::kRunner ? "under `faultline run`" : "on hardware"));
  }
  for (const Rule& rule : plan.rules) {
    if (const std::optional<RuleError> error = ValidateRule(rule)) {
      return Refusal(rule, error->cause);
    }
    const absl::string_view obstacle = Obstacle(rule, target);
    if (!obstacle.empty()) return Refusal(rule, obstacle);
  }
  if (const std::optional<RuleError> error = ValidateMoments(plan.rules)) {
    return Refusal(plan.rules[error->rule], error->cause);
  }
  return absl::OkStatus();
}

}  // namespace faultline::faults
