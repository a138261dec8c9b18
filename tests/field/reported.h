// The fixture in which verbs code fails as a public report says.
#ifndef FAULTLINE_TESTS_FIELD_REPORTED_H_
#define FAULTLINE_TESTS_FIELD_REPORTED_H_

#include <functional>
#include <memory>

#include "faults/apply/apply.h"
#include "faults/plan/plan.h"
#include "gtest/gtest.h"
#include "tests/field/node.h"
#include "verbs_sim/world.h"

namespace faultline::field {

// The plan in plans/ whose number begins the running test's name: a test called
// F07Something gets f07-*.plan.
faults::Plan PlanOfThisTest();

// Runs the test under its plan. Afterwards every rule must have fired, every
// `expect` been met, and every finding been expected.
class Reported : public testing::Test {
 protected:
  Reported();
  ~Reported() override;

  // Runs `body` as a thread of `host`; for code that may never return.
  void Thread(const char* host, std::function<void()> body);

  const faults::Plan plan = PlanOfThisTest();
  const std::unique_ptr<faults::AppliedPlan> run;
  sim::World& world;
  Node client;
  Node server;
};

}  // namespace faultline::field

#endif  // FAULTLINE_TESTS_FIELD_REPORTED_H_
