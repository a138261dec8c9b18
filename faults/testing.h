// Fault matrices in GoogleTest. Write one scenario; it runs once to list its
// fault sites, and then again for each fault that could hit them.
//
//   FAULT_MATRIX(Store, ReleasesEverything) {
//     world.Run("server", [](sim::Host& host) { ServeOne(host.backend()); });
//     world.Run("client", [&](sim::Host& host) {
//       cell.Ok(Put(host.backend(), "server", "key", kValue));
//     });
//     world.AtEnd([] { EXPECT_EQ(ReservedSlots(), 0); });
//   }
//
// The body gets a fresh sim::World `world` and a faults::Cell `cell`. Further
// arguments set MatrixOptions: FAULT_MATRIX(Store, Small, .depth = 1). Build it
// with fault_matrix_test from //faults:defs.bzl, which also supplies main.
//
// This brings in <infiniband/verbs.h>, unless FAULTLINE_NO_VERBS_HEADER is
// defined.
#ifndef FAULTLINE_FAULTS_TESTING_H_
#define FAULTLINE_FAULTS_TESTING_H_

#include "../verbs_sim/world.h"  // IWYU pragma: export
#include "gtest/gtest.h"         // IWYU pragma: export
#include "testing/cell.h"        // IWYU pragma: export
#include "testing/matrix.h"      // IWYU pragma: export

#define FAULT_MATRIX(Suite, Name, ...)                               \
  static void Suite##_##Name##_Scenario(::faultline::sim::World&,    \
                                        ::faultline::faults::Cell&); \
  [[maybe_unused]] static const bool Suite##_##Name##_registered =   \
      ::faultline::faults::RegisterMatrix(                           \
          {#Suite, #Name, __FILE__, __LINE__,                        \
           ::faultline::faults::MatrixOptions{__VA_ARGS__},          \
           &Suite##_##Name##_Scenario});                             \
  static void Suite##_##Name##_Scenario(                             \
      [[maybe_unused]] ::faultline::sim::World& world,               \
      [[maybe_unused]] ::faultline::faults::Cell& cell)

#endif  // FAULTLINE_FAULTS_TESTING_H_
