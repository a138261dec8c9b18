// Matrices as GoogleTest tests.
#ifndef FAULTLINE_FAULTS_TESTING_MATRIX_TESTS_H_
#define FAULTLINE_FAULTS_TESTING_MATRIX_TESTS_H_

namespace faultline::faults {

// Makes RUN_ALL_TESTS fail unless MatrixMain calls it. Under any other main the
// matrices would be left out, and the test would pass.
void RequireMatrixMain();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_MATRIX_TESTS_H_
