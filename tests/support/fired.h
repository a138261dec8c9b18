// A test of a fault that never happened proves nothing.
#ifndef FAULTLINE_TESTS_SUPPORT_FIRED_H_
#define FAULTLINE_TESTS_SUPPORT_FIRED_H_

#include <cstddef>
#include <string>

#include "faults/apply/apply.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/format.h"
#include "faults/plan/plan.h"
#include "gtest/gtest.h"

namespace faultline::test {

// Stricter than a run: a test has a fixed seed, so a rule with p= must fire
// too.
inline void ExpectEveryRuleFired(faults::AppliedPlan& run) {
  const faults::Plan& plan = run.injector().plan();
  const faults::FaultLog log = run.log();
  for (const std::string& message : faults::UnfiredRules(plan, log)) {
    ADD_FAILURE() << message;
  }
  for (size_t i = 0; i < plan.rules.size(); ++i) {
    const faults::Rule& rule = plan.rules[i];
    if (rule.schedule.kind == faults::Schedule::Kind::kChance &&
        !rule.optional) {
      EXPECT_NE(log.hits[i], 0U) << faults::FormatRule(rule) << " never fired";
    }
  }
}

}  // namespace faultline::test

#endif  // FAULTLINE_TESTS_SUPPORT_FIRED_H_
