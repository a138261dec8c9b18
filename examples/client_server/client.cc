// client HOST:PORT exchanges verified data with the server at that address.
#include <cstdio>

#include "absl/status/status.h"
#include "examples/client_server/exchange.h"
#include "faultline/transport/transport.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: client HOST:PORT\n", stderr);
    return 2;
  }
  const auto backend = faultline::HardwareBackend();
  const absl::Status status =
      backend.ok() ? example::CallServer(*backend, argv[1]) : backend.status();
  if (!status.ok()) {
    std::fprintf(stderr, "client: %s\n", status.ToString().c_str());
    return 1;
  }
  std::puts("client: data verified");
  return 0;
}
