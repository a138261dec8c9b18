#include "tools/perf/session.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "tools/perf/other_tool.h"
#include "tools/perf/transport_case.h"

namespace faultline::perf {
namespace {

// A request is a PerfCase, or empty at the end. For another tool the server
// answers with a byte: whether it has started that. The client then says when
// to stop it, and gets its output.
enum SessionTag : uint8_t { kRequest = 100, kStarted, kStop, kOutput };

constexpr size_t kOutputKept = 2000;
constexpr int kTriesToConnect = 40;
constexpr absl::Duration kTimeBetweenTries = absl::Milliseconds(250);

absl::string_view EndOf(absl::string_view output) {
  return output.substr(output.size() - std::min(output.size(), kOutputKept));
}

ToolPlace PlaceOf(const Endpoint& peer, const NetworkOptions& network,
                  absl::string_view address) {
  int port = 0;
  if (!absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port))
    port = 0;
  return {peer.info().device, peer.info().port, network.gid_index, port + 1};
}

absl::Status FollowOtherTool(Endpoint& peer, const PerfCase& measurement,
                             const ToolPlace& place) {
  const auto process = ToolProcess::Start(CommandFor(measurement, place));
  const char started = process.ok() ? 1 : 0;
  absl::Status status = peer.SendAndWait(kStarted, {&started, 1}).status;
  if (!status.ok() || !process.ok()) return status;
  status = peer.ReceiveAndWait(kStop, {}).status;
  if (!status.ok()) return status;
  const std::string output = (*process)->ReadOutput(absl::Seconds(1));
  return peer.SendAndWait(kOutput, EndOf(output)).status;
}

class Client {
 public:
  Client(Context& context, Endpoint server, const SessionOptions& options)
      : context_(context),
        server_(std::move(server)),
        options_(options),
        place_(PlaceOf(server_, options.network, options.address)) {
    const absl::string_view address = options.address;
    place_.server = std::string(absl::StripSuffix(
        absl::StripPrefix(address.substr(0, address.rfind(':')), "["), "]"));
  }

  absl::StatusOr<bool> Run() {
    constexpr std::array kNames = {"send latency", "send bandwidth",
                                   "put bandwidth"};
    absl::PrintF("%s port %d, MTU %d, to %s; %d iterations\n%-15s %8s %12s",
                 place_.device, place_.port, server_.info().mtu,
                 options_.address, options_.iterations, "test", "bytes",
                 "faultline");
    if (!options_.alone) absl::PrintF(" %12s %12s", "perftest", "ucx_perftest");
    absl::PrintF("\n");
    std::fflush(stdout);
    for (size_t test = 0; test < kNames.size(); ++test) {
      for (const uint32_t bytes : options_.sizes) {
        const absl::StatusOr<std::string> row =
            Row({static_cast<Test>(test), {}, bytes, options_.iterations});
        if (!row.ok()) {
          return absl::Status(
              row.status().code(),
              absl::StrCat(kNames[test], " of ", bytes, " bytes, to ",
                           options_.address, ": ", row.status().message()));
        }
        absl::PrintF("%-15s %8d%s\n", kNames[test], bytes, *row);
        std::fflush(stdout);
      }
    }
    if (absl::Status status = server_.SendAndWait(kRequest, {}).status;
        !status.ok()) {
      return status;
    }
    return !any_failed_;
  }

 private:
  static std::string Figure(const PerfCase& measurement, double seconds) {
    constexpr double kMillion = 1e6;
    const double figure = measurement.test == Test::kSendLatency
                              ? seconds * kMillion
                              : measurement.bytes / seconds / kMillion;
    return absl::StrFormat("%.*f", figure < 0.1 ? 4 : 2, figure);
  }

  absl::StatusOr<std::string> Row(PerfCase measurement) {
    std::string row;
    for (const Tool tool : {Tool::kFaultline, Tool::kPerftest, Tool::kUcx}) {
      if (options_.alone && tool != Tool::kFaultline) break;
      measurement.tool = tool;
      const absl::StatusOr<std::string> cell = Cell(measurement);
      if (!cell.ok()) return cell;
      absl::StrAppendFormat(&row, " %12s", *cell);
    }
    return row + (measurement.test == Test::kSendLatency ? "  us" : "  MB/s");
  }

  absl::StatusOr<std::string> Cell(const PerfCase& measurement) {
    const absl::Status asked =
        server_.SendAndWait(kRequest, {&measurement, sizeof measurement})
            .status;
    if (!asked.ok()) return asked;
    if (measurement.tool != Tool::kFaultline) return LeadOtherTool(measurement);
    const absl::StatusOr<double> seconds =
        LeadCase(context_, server_, measurement);
    if (!seconds.ok()) return seconds.status();
    return Figure(measurement, *seconds);
  }

  // Nothing says when its server listens, so the client tries until it does.
  absl::StatusOr<std::string> RunToolsClient(const PerfCase& measurement) {
    for (int tries = 1;; ++tries) {
      const auto process = ToolProcess::Start(CommandFor(measurement, place_));
      if (!process.ok()) return process.status();
      std::string output = (*process)->ReadOutput(options_.patience);
      if (tries == kTriesToConnect ||
          !(absl::StrContains(output, "Couldn't connect to") ||
            absl::StrContains(output, "Connection refused"))) {
        return output;
      }
      context_.backend().platform->Sleep(kTimeBetweenTries);
    }
  }

  absl::StatusOr<std::string> LeadOtherTool(const PerfCase& measurement) {
    char started = 0;
    absl::Status status =
        server_.ReceiveAndWait(kStarted, {&started, 1}).status;
    if (!status.ok()) return status;
    if (started == 0) return "absent";
    const absl::StatusOr<std::string> output = RunToolsClient(measurement);
    std::string theirs(kOutputKept, '\0');
    status = server_.SendAndWait(kStop, {}).status;
    if (!status.ok()) return status;
    const Completion told =
        server_.ReceiveAndWait(kOutput, absl::MakeSpan(theirs));
    if (!told.status.ok()) return told.status;
    if (!output.ok()) return "absent";
    if (const std::optional<double> seconds = ReadResult(measurement, *output))
      return Figure(measurement, *seconds);
    any_failed_ = true;
    absl::FPrintF(stderr,
                  "faultline perf: no result from `%s`:\n%s\nIts server "
                  "printed:\n%s\n",
                  absl::StrJoin(CommandFor(measurement, place_), " "),
                  EndOf(*output), theirs.substr(0, told.length));
    return "failed";
  }

  Context& context_;
  Endpoint server_;
  const SessionOptions& options_;
  ToolPlace place_;
  bool any_failed_ = false;
};

}  // namespace

absl::Status Serve(const Backend& backend, const SessionOptions& options) {
  std::optional<Endpoint> client;
  const auto context = Context::Open(backend, {.network = options.network});
  if (!context.ok()) return context.status();
  const absl::StatusOr<std::string> address =
      (*context)->Listen(options.address, [&client](Endpoint accepted) {
        if (!client) client = std::move(accepted);
      });
  if (!address.ok()) return address.status();
  absl::FPrintF(stderr, "faultline perf: waiting for a client on %s\n",
                *address);
  absl::Status status =
      (*context)->RunUntil([&] { return client.has_value(); });
  (*context)->StopListening();
  while (status.ok() && client) {
    PerfCase measurement = {};
    const Completion asked =
        client->ReceiveAndWait(kRequest, {&measurement, sizeof measurement});
    if (!asked.status.ok() || asked.length == 0) return asked.status;
    if (asked.length != sizeof measurement || !measurement.is_valid())
      return absl::InvalidArgumentError(
          "the client asked for an unknown measurement");
    status = measurement.tool == Tool::kFaultline
                 ? FollowCase(**context, *client, measurement)
                 : FollowOtherTool(*client, measurement,
                                   PlaceOf(*client, options.network, *address));
  }
  return status;
}

absl::StatusOr<bool> Measure(const Backend& backend,
                             const SessionOptions& options) {
  const auto context = Context::Open(backend, {.network = options.network});
  if (!context.ok()) return context.status();
  absl::FPrintF(stderr, "faultline perf: trying to reach %s, for up to %s\n",
                options.address,
                absl::FormatDuration(ConnectionOptions().connect_timeout));
  absl::StatusOr<Endpoint> server = (*context)->ConnectAndWait(options.address);
  if (!server.ok()) return server.status();
  return Client(**context, *std::move(server), options).Run();
}

}  // namespace faultline::perf
