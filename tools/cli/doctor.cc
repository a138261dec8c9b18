// `faultline doctor`: what would stop the transport on this machine.
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tools/cli/command.h"
#include "tools/cli/doctor_libraries.h"
#include "tools/cli/doctor_report.h"

namespace faultline::cli {
namespace {

int RunDoctor(const NetworkOptions& options) {
  const absl::StatusOr<Backend> backend = HardwareBackend();
  DoctorReport report =
      backend.ok() ? Diagnose(*backend, options)
                   : DoctorReport{.obstacles = {
                                      std::string(backend.status().message())}};
  DiagnoseLibraries(report);
  absl::PrintF("%s", report.text);
  std::fflush(stdout);
  for (const std::string& obstacle : report.obstacles) {
    absl::FPrintF(stderr, "faultline doctor: %s\n", obstacle);
  }
  if (!report.obstacles.empty()) return kExitFinding;
  absl::PrintF("Nothing found here would stop the transport.\n");
  return kExitClean;
}

}  // namespace

Command DoctorCommand() {
  const auto options = std::make_shared<NetworkOptions>();
  const auto set_pkey = [options](const std::string& value) {
    return absl::SimpleHexAtoi(value, &options->pkey)
               ? absl::OkStatus()
               : absl::InvalidArgumentError(
                     "a hexadecimal number such as 0x8001");
  };
  return {
      {.name = "faultline doctor",
       .summary = "say what would stop the transport on this machine",
       .flags = {{"dev", "NAME", "consider only this device; may be repeated",
                  Into(options->devices), true},
                 {"port", "N", "consider only this port",
                  Into(options->port, 1, UINT8_MAX)},
                 {"gid-subnet", "SUBNET", "require a GID in this subnet",
                  Into(options->gid_subnet)},
                 {"pkey", "HEX", "require this InfiniBand partition",
                  set_pkey}},
       .example = "faultline doctor --dev=mlx5_0 --gid-subnet=10.1.0.0/16"},
      [options](const Words&) { return RunDoctor(*options); }};
}

}  // namespace faultline::cli
