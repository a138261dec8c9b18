#include "tools/bench/support.h"

#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/strings/str_format.h"

namespace faultline::bench {

void Die(absl::string_view why) {
  absl::FPrintF(stderr, "benchmark failed: %s\n", why);
  std::_Exit(EXIT_FAILURE);
}

ContextOptions OneLane(int srq_depth) {
  return {.data = {.lanes = {LaneOptions{}}, .srq_depth = srq_depth}};
}

ContextPair::ContextPair(const Backend& client_backend,
                         const Backend& server_backend,
                         absl::string_view address)
    : client(Must(Context::Open(client_backend, {}))),
      server(Must(Context::Open(server_backend, {}))) {
  const std::string listening = Must(server->Listen(
      address, [this](Endpoint accepted) { to_client = std::move(accepted); }));
  to_server = Must(client->Connect(listening));
  while (to_server.info().state != EndpointState::kReady ||
         to_client.id() == EndpointId{}) {
    if (to_server.info().state == EndpointState::kFailed)
      Must(to_server.info().status);
    Step();
  }
}

void ContextPair::Step() const {
  if (client->Progress() + server->Progress() == 0)
    client->backend().platform->Sleep(absl::Microseconds(10));
}

}  // namespace faultline::bench
