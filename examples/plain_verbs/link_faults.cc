// Plain libibverbs code on two simulated hosts, under every fault.
#include <cstring>

#include "examples/plain_verbs/link.h"
#include "faultline/faults/testing.h"

namespace {

using ::faultline::faults::Cell;
using ::faultline::sim::Host;

struct Side {
  struct link link = {};
  bool tried = false;
  bool open = false;
};

// Opens `self`, swaps addresses with `peer`, does `work` and closes.
void Play(Host& host, Cell& cell, Side& self, const Side& peer,
          bool (*work)(struct link*)) {
  self.open = link_open(&self.link);
  self.tried = true;
  host.world().Await([&] { return peer.tried; }, "the peer's address");
  if (!self.open || !peer.open ||
      !link_connect(&self.link, &peer.link.address) || !work(&self.link)) {
    cell.FailedCleanly("the message did not pass");
  }
  if (!link_close(&self.link)) cell.FailedCleanly("the link did not close");
}

FAULT_MATRIX(Link, DeliversOrFailsAndLeaksNothing) {
  Side& server = cell.Make<Side>();
  Side& client = cell.Make<Side>();
  std::strcpy(client.link.message, "hello");
  world.Run("server", [&](Host& host) {
    Play(host, cell, server, client, [](struct link* link) {
      if (!link_receive(link)) return false;
      EXPECT_STREQ(link->message, "hello");
      return true;
    });
  });
  world.Run("client",
            [&](Host& host) { Play(host, cell, client, server, link_send); });
}

}  // namespace
