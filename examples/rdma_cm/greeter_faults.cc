// An rdma_cm client and server on two simulated hosts, under every fault.
#include <array>

#include "examples/rdma_cm/greeter.h"
#include "faultline/faults/testing.h"

namespace {

using ::faultline::sim::Host;
using Greeting = std::array<char, GREETING_SIZE>;

FAULT_MATRIX(Greeter, DeliversOrFailsAndLeaksNothing) {
  Greeting& sent = cell.Make<Greeting>(Greeting{"hello"});
  Greeting& received = cell.Make<Greeting>();
  world.Run("server", [&](Host&) {
    if (greeter_receive("7471", received.data())) {
      EXPECT_STREQ(received.data(), "hello");
    } else {
      cell.FailedCleanly("nothing was received");
    }
  });
  world.Run("client", [&](Host&) {
    if (!greeter_send("server", "7471", sent.data())) {
      cell.FailedCleanly("the greeting was not sent");
    }
  });
}

}  // namespace
