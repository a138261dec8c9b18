// `faultline doctor`: what would stop the transport on this machine.
#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/cli/command.h"
#include "tools/cli/doctor_report.h"
#include "tools/dropin/reports.h"
#include "tools/runner/linkage.h"

namespace faultline::cli {
namespace {

// Names the libibverbs that this process loads, any provider library that is
// from another release, and any version that `faultline run` lacks. None of
// these is an obstacle: the transport may need neither.
std::string DescribeLibraries() {
  std::string text;
  for (const char* soname : {dropin::kVerbsSoname, dropin::kCmSoname,
                             "libmlx5.so.1", "libefa.so.1"}) {
    void* library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
    const link_map* loaded = nullptr;
    if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) {
      const std::string error = dlerror();
      if (absl::StrContains(error, "IBVERBS_")) {
        absl::StrAppend(&text, "mismatch: ", soname,
                        " is from another rdma-core than libibverbs: ", error,
                        "\n");
      }
      continue;
    }
    if (soname == dropin::kVerbsSoname) {
      absl::StrAppend(&text, "libibverbs: ", loaded->l_name, "\n");
    }
    const std::optional<runner::Linkage> linkage =
        runner::ReadLinkage(loaded->l_name);
    if (!linkage) continue;
    const std::set<std::string> unknown =
        runner::UnknownVersions(linkage->versions);
    if (!unknown.empty()) {
      absl::StrAppend(&text, "mismatch: ", soname, " has ",
                      absl::StrJoin(unknown, " and "),
                      ", which 'faultline run' serves only with --hardware\n");
    }
  }
  return text;
}

int RunDoctor(const NetworkOptions& options) {
  const absl::StatusOr<Backend> backend = HardwareBackend();
  const DoctorReport report =
      backend.ok() ? Diagnose(*backend, options)
                   : DoctorReport{.obstacles = {
                                      std::string(backend.status().message())}};
  absl::PrintF("%s%s", DescribeLibraries(), report.text);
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
