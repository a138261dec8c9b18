#include "faults/testing/matrix.h"

// Weak, so that a program may have its own.
[[gnu::weak]] int main(int argc, char** argv) {
  return faultline::faults::MatrixMain(argc, argv);
}
