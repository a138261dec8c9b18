#include "faultline/faults/testing.h"
#include "greeting.h"

FAULT_MATRIX(Greeting, ArrivesWholeOrNotAtAll) {
  world.Run("server", [&cell](faultline::sim::Host& host) {
    const auto text = AwaitGreeting(host.backend(), "server:7471");
    if (cell.Ok(text.status())) {
      EXPECT_EQ(*text, "hello");
    }
  });
  world.Run("client", [&cell](faultline::sim::Host& host) {
    cell.Ok(Greet(host.backend(), "server:7471"));
  });
}
