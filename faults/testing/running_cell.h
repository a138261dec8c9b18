// The steps of one cell.
#ifndef FAULTLINE_FAULTS_TESTING_RUNNING_CELL_H_
#define FAULTLINE_FAULTS_TESTING_RUNNING_CELL_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "faults/apply/apply.h"
#include "faults/search/subject.h"
#include "faults/testing/cell.h"
#include "verbs_sim/world.h"

namespace faultline::faults {

// Takes `scenario` through the steps that cell.h lists. With
// `may_fail_unprovoked`, it needs no fault to fail cleanly. One cell runs at a
// time on a thread. `seed` is the world's.
RunResult RunCell(const std::function<void(sim::World&, Cell&)>& scenario,
                  std::unique_ptr<AppliedPlan> applied,
                  bool may_fail_unprovoked, uint64_t seed,
                  const RunOptions& options);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_RUNNING_CELL_H_
