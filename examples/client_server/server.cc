// server HOST:PORT listens there, and exchanges verified data with one client.
#include <cstdio>

#include "absl/status/status.h"
#include "examples/client_server/exchange.h"
#include "faultline/transport/transport.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: server HOST:PORT\n", stderr);
    return 2;
  }
  const auto backend = faultline::HardwareBackend();
  const absl::Status status = backend.ok()
                                  ? example::ServeOneClient(*backend, argv[1])
                                  : backend.status();
  if (!status.ok()) {
    std::fprintf(stderr, "server: %s\n", status.ToString().c_str());
    return 1;
  }
  std::puts("server: data verified");
  return 0;
}
