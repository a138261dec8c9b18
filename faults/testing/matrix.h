// A scenario, and the list of those in this program.
#ifndef FAULTLINE_FAULTS_TESTING_MATRIX_H_
#define FAULTLINE_FAULTS_TESTING_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "../../verbs_sim/world.h"
#include "../plan/plan.h"
#include "../search/fault_kind.h"
#include "absl/strings/string_view.h"
#include "cell.h"

namespace faultline::faults {

// What one matrix needs that the others in its test do not. A number given here
// overrides the attribute of fault_matrix_test.
struct MatrixOptions {
  FaultKinds kinds = FaultKinds::Default();
  // Sites for which this is false get no faults.
  std::function<bool(const Rule& site)> sites = {};
  // Plan text that is part of every cell, such as "set memlock=1MiB".
  std::string plan = {};
  std::optional<int> depth = {};
  std::optional<size_t> max_singles = {};
  std::optional<size_t> max_pairs = {};
  std::optional<uint64_t> seeds = {};
  // For code with global state.
  bool process_per_cell = false;
  // Each cell supplies its own seed and trace.
  sim::WorldOptions world = {};
  // As the flags --all-faults and --handled-abort.
  bool all_faults = false;
  bool handled_abort = false;
};

struct Matrix {
  std::string full_name() const { return suite + "." + name; }

  std::string suite;
  std::string name;
  const char* file = "";
  int line = 0;
  MatrixOptions options = {};
  std::function<void(sim::World& world, Cell& cell)> scenario = {};
};

// What FAULT_MATRIX does. Call it before main, to make matrices in a loop.
// Returns true.
bool RegisterMatrix(Matrix matrix);

// In the order of registration.
const std::vector<Matrix>& RegisteredMatrices();
// By "Suite.Name"; null if there is none.
const Matrix* FindMatrix(absl::string_view full_name);

// Runs GoogleTest with the matrices added. A test with a main of its own calls
// this in place of InitGoogleTest and RUN_ALL_TESTS.
int MatrixMain(int argc, char** argv);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_MATRIX_H_
