// `faultline doctor`: what would stop the transport on this machine.
#include <cstdio>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tools/cli/commands.h"
#include "tools/cli/doctor_report.h"

namespace faultline::cli {
namespace {

absl::StatusOr<int> RunDoctor(const Arguments& arguments) {
  const auto port = arguments.Number("port", 0, 1, UINT8_MAX);
  if (!port.ok()) return port.status();
  int pkey = 0;
  if (const auto text = arguments.Value("pkey");
      text.has_value() && !absl::SimpleHexAtoi(*text, &pkey)) {
    return absl::InvalidArgumentError(
        "--pkey takes a hexadecimal number, such as 0x8001");
  }
  const NetworkOptions options = {
      .devices = arguments.Values("dev"),
      .port = static_cast<int>(*port),
      .gid_subnet = arguments.Value("gid-subnet").value_or(""),
      .pkey = pkey};
  const absl::StatusOr<Backend> backend = HardwareBackend();
  const Diagnosis diagnosis =
      backend.ok()
          ? Diagnose(*backend, options)
          : Diagnosis{.obstacles = {std::string(backend.status().message())}};
  absl::PrintF("%s", diagnosis.report);
  std::fflush(stdout);
  for (const std::string& obstacle : diagnosis.obstacles) {
    absl::FPrintF(stderr, "faultline doctor: %s\n", obstacle);
  }
  if (!diagnosis.obstacles.empty()) return kExitFinding;
  absl::PrintF("Nothing found here would stop the transport.\n");
  return kExitClean;
}

}  // namespace

Command DoctorCommand() {
  return {.name = "faultline doctor",
          .summary = "say what would stop the transport on this machine",
          .flags = {{"dev", "NAME",
                     "consider only this device; may be repeated", true},
                    {"port", "N", "consider only this port"},
                    {"gid-subnet", "SUBNET", "require a GID in this subnet"},
                    {"pkey", "HEX", "require this InfiniBand partition"}},
          .example = "faultline doctor --dev=mlx5_0 --gid-subnet=10.1.0.0/16",
          .run = RunDoctor};
}

}  // namespace faultline::cli
