// refused_destroy client|server HOST:PORT runs examples/client_server on this
// machine's NIC, behind an injecting table that refuses the first destroy_qp.
// It succeeds only if the rule fired and everything was reclaimed all the same.
#include <cstdio>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "examples/client_server/exchange.h"
#include "faults/faults.h"
#include "transport/transport.h"

namespace faultline {
namespace {

absl::Status RunRefused(absl::string_view role, absl::string_view address) {
  absl::StatusOr<Backend> backend = HardwareBackend();
  if (!backend.ok()) return backend.status();
  const auto plan = faults::ParsePlan("destroy_qp nth=1 -> EBUSY");
  if (!plan.ok()) return plan.status();
  const auto injector = faults::FaultInjector::Create(*backend, *plan);
  if (!injector.ok()) return injector.status();

  absl::Status status =
      role == "client" ? example::CallServer(injector->backend(), address)
                       : example::ServeOneClient(injector->backend(), address);
  for (const std::string& message : injector->UnfiredRules()) {
    status.Update(absl::InternalError(message));
  }
  return status;
}

}  // namespace
}  // namespace faultline

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: refused_destroy client|server HOST:PORT\n", stderr);
    return 2;
  }
  const absl::Status status = faultline::RunRefused(argv[1], argv[2]);
  std::printf("%s with a refused destroy_qp: %s\n", argv[1],
              status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
