#include "faults/testing/matrix.h"

#include <utility>

#include "faults/testing/matrix_tests.h"

namespace faultline::faults {
namespace {

std::vector<Matrix>& Registry() {
  static auto* const matrices = new std::vector<Matrix>;
  return *matrices;
}

}  // namespace

bool RegisterMatrix(Matrix matrix) {
  if (Registry().empty()) RequireMatrixMain();
  Registry().push_back(std::move(matrix));
  return true;
}

const std::vector<Matrix>& RegisteredMatrices() { return Registry(); }

const Matrix* FindMatrix(absl::string_view full_name) {
  for (const Matrix& matrix : Registry()) {
    if (matrix.full_name() == full_name) return &matrix;
  }
  return nullptr;
}

}  // namespace faultline::faults
