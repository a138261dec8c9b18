// faultline perf: latency and bandwidth between two hosts.
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/cli/command.h"
#include "tools/perf/perf_case.h"
#include "tools/perf/session.h"

namespace faultline::cli {
namespace {

struct PerfFlags {
  absl::Status SetSizes(const std::string& list) {
    session.sizes.clear();
    for (const absl::string_view word : absl::StrSplit(list, ',')) {
      uint32_t& bytes = session.sizes.emplace_back();
      if (!absl::SimpleAtoi(word, &bytes) || bytes == 0 ||
          bytes > perf::kMostBytes) {
        return absl::InvalidArgumentError(
            absl::StrCat("sizes from 1 to ", perf::kMostBytes));
      }
    }
    return absl::OkStatus();
  }

  perf::SessionOptions session = {.sizes = {8, 65536}};
  bool listens = false;
  std::optional<absl::Duration> timeout;
};

absl::StatusOr<int> RunPerf(const PerfFlags& flags,
                            const std::string& address) {
  const absl::StatusOr<Backend> backend = HardwareBackend();
  if (!backend.ok()) return backend.status();
  perf::SessionOptions options = flags.session;
  options.address = address;
  options.patience = flags.timeout.value_or(options.patience);
  if (flags.listens) {
    const absl::Status status = perf::Serve(*backend, options);
    if (!status.ok()) return status;
    return kExitClean;
  }
  const absl::StatusOr<bool> all_ran = perf::Measure(*backend, options);
  if (!all_ran.ok()) return all_ran.status();
  return *all_ran ? kExitClean : kExitFinding;
}

}  // namespace

Command PerfCommand() {
  const auto flags = std::make_shared<PerfFlags>();
  perf::SessionOptions& session = flags->session;
  return {
      {.name = "faultline perf",
       .summary =
           "measure two hosts' latency and bandwidth, beside other tools",
       .flags = {{"listen", "", "be the server, for one client",
                  Into(flags->listens)},
                 {"dev", "NAME", "the device; otherwise one that is up",
                  Into(session.network.devices)},
                 {"port", "N", "its port",
                  Into(session.network.port, 1, UINT8_MAX)},
                 {"gid-index", "N", "the GID, for every tool",
                  Into(session.network.gid_index, 0, UINT8_MAX)},
                 {"bytes", "LIST", "the sizes of messages (8,65536)",
                  std::bind_front(&PerfFlags::SetSizes, flags.get())},
                 {"iterations", "N", "of each test (10000)",
                  Into(session.iterations, 1, perf::kMostIterations)},
                 {"alone", "", "leave perftest and ucx_perftest out",
                  Into(session.alone)},
                 {"timeout", "DURATION", "for each run of one of those (2m)",
                  Into(flags->timeout)}},
       .operands = Operands::kOne,
       .operand_name = "HOST:PORT",
       .example = "faultline perf --gid-index=3 server:7471"},
      [flags](const Words& words) { return RunPerf(*flags, words.front()); }};
}

}  // namespace faultline::cli
