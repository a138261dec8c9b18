// Whether a plan can work, and which part of the system applies each rule.
#ifndef FAULTLINE_FAULTS_PLAN_PLACEMENT_H_
#define FAULTLINE_FAULTS_PLAN_PLACEMENT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// What stands below the code under test.
enum class Target : uint8_t {
  kSimulator,  // A World in the same process.
  kRunner,     // `faultline run`: a World in another process.
  kHardware,   // Any table that offers no fault points.
};

// The point at which an occurrence is matched against rules. A completion
// passes three on a simulator, and each has its own effects and its own count.
// On hardware it passes only kPoll, which then takes them all.
enum class FaultStage : uint8_t {
  kCall,       // A verb or an rdma_* call.
  kExecution,  // A request is about to execute: status=.
  kLanding,    // Its completion is about to enter the CQ: delay, hold.
  kPoll,       // It is polled: drop, duplicate, corrupt=, pass, expect.
  kEvent,
  kCmEvent,
  kPacket,
  kBootstrap,
  kPoint,
  kFinding,
  kStep,  // before, after
  kTime,  // at
};

// On a simulator.
FaultStage StageOf(Where where, Action action);
FaultStage StageOf(const Rule& rule, Target target);

// Under `faultline run`, whether each client process applies a stage's rules;
// if not, the runner does. Both are given the whole plan and skip the other's
// rules, so that a rule has the same index everywhere.
constexpr bool IsClientStage(FaultStage stage) {
  return stage == FaultStage::kCall || stage == FaultStage::kPoll;
}

// Whether `faultline run` can apply the plan only in a deterministic run.
bool NeedsDeterminism(const Plan& plan);

// Refuses, by rule and with the reason, a plan that cannot work on `target`, or
// that the parser would not have accepted.
absl::Status CheckPlan(const Plan& plan, Target target);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_PLACEMENT_H_
