#include "tools/cli/doctor_report.h"

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "transport/transport.h"

namespace faultline::cli {
namespace {

// About what the default pools take for a few peers.
constexpr size_t kTrialBytes = size_t{4} << 20;
constexpr absl::Duration kPatience = absl::Seconds(5);

bool IsLimitedMember(const PortReport& port) {
  constexpr int kFullMember = 0x8000;
  return port.chosen_pkey != 0 && (port.chosen_pkey & kFullMember) == 0;
}

void DescribePort(const PortReport& port, std::string& out) {
  absl::StrAppendFormat(&out, "  port %d: %s, %s, MTU %d\n", port.number,
                        port.state, port.link_layer, port.active_mtu);
  for (const GidReport& gid : port.gids) {
    absl::StrAppendFormat(
        &out, "    GID %-3d %-8s %s%s\n", gid.index, gid.type, gid.address,
        gid.index == port.chosen_gid_index ? "  (chosen)" : "");
  }
  if (port.chosen_pkey != 0) {
    absl::StrAppendFormat(&out, "    P_Key %#06x, %s\n", port.chosen_pkey,
                          IsLimitedMember(port)
                              ? "a limited member: it reaches only full members"
                              : "a full member");
  }
  if (!port.status.ok())
    absl::StrAppend(&out, "    unusable: ", port.status.message(), "\n");
}

void DescribeDevice(const DeviceReport& device, std::string& out) {
  absl::StrAppendFormat(&out, "%s: vendor %#x, firmware %s", device.name,
                        device.vendor_id, device.firmware);
  if (!device.pci_address.empty())
    absl::StrAppend(&out, ", PCI ", device.pci_address);
  if (device.numa_node >= 0)
    absl::StrAppend(&out, ", NUMA node ", device.numa_node);
  absl::StrAppend(&out, "\n");
  for (const PortReport& port : device.ports) DescribePort(port, out);
  if (!device.status.ok() && device.ports.empty())
    absl::StrAppend(&out, "  unusable: ", device.status.message(), "\n");
}

// Runs `trial` on a context of its own, which must also close well.
absl::Status TryOnContext(const Backend& backend, const NetworkOptions& options,
                          absl::FunctionRef<absl::Status(Context&)> trial) {
  const absl::StatusOr<std::unique_ptr<Context>> context =
      Context::Open(backend, {.network = options});
  if (!context.ok()) return context.status();
  absl::Status status = trial(**context);
  status.Update((*context)->Close());
  return status;
}

// The limit alone does not tell: CAP_IPC_LOCK lifts it.
absl::Status RegisterMemory(Context& context) {
  const auto memory = std::make_shared<std::string>(kTrialBytes, '\0');
  return context.Register(memory->data(), memory->size(), {.owner = memory})
      .status();
}

// Connects two endpoints of `context`, which should allow a single port, and
// sends a message between them. Opens no socket. Blocks.
absl::Status ConnectAndSend(Context& context) {
  // Handshake bytes on their way to each end. The context may add to them until
  // it has closed.
  const auto inboxes = std::make_shared<std::array<std::string, 2>>();
  std::array<Endpoint, 2> ends;
  for (const int end : {0, 1}) {
    absl::StatusOr<Endpoint> made = context.ConnectOver(
        {.initiator = end == 0,
         .send =
             [inboxes, end](absl::string_view bytes) {
               absl::StrAppend(&inboxes->at(1 - end), bytes);
             },
         .peer_name = "itself"},
        {.timeout = kPatience});
    if (!made.ok()) return made.status();
    ends[end] = *std::move(made);
  }
  const auto connecting = [&] {
    return ends[0].info().state == EndpointState::kConnecting ||
           ends[1].info().state == EndpointState::kConnecting;
  };
  while (connecting()) {
    absl::Status status = context.RunUntil([&] {
      return !connecting() || !inboxes->at(0).empty() ||
             !inboxes->at(1).empty();
    });
    if (!status.ok()) return status;
    for (const int end : {0, 1}) {
      // An end that has failed takes no more, and says why below.
      context
          .DeliverHandshake(ends[end].id(), std::exchange(inboxes->at(end), ""))
          .IgnoreError();
    }
  }
  for (const Endpoint& end : ends) {
    if (!end.info().status.ok()) return end.info().status;
  }
  return ends[0]
      .SendAndWait(0, std::string("doctor"), {.timeout = kPatience})
      .status;
}

// Reports on each usable port. Returns a failure if none has passed.
absl::Status TryPorts(const Backend& backend, NetworkOptions options,
                      const std::vector<DeviceReport>& devices,
                      std::string& out) {
  absl::Status first_failure;
  bool any_works = false;
  for (const DeviceReport& device : devices) {
    for (const PortReport& port : device.ports) {
      if (!device.status.ok() || !port.status.ok()) continue;
      absl::StrAppendFormat(&out, "%s port %d to itself: ", device.name,
                            port.number);
      if (IsLimitedMember(port)) {
        absl::StrAppend(&out, "not tried, as a limited member\n");
        any_works = true;
        continue;
      }
      options.devices = {device.name};
      options.port = port.number;
      const absl::Status status =
          TryOnContext(backend, options, ConnectAndSend);
      absl::StrAppend(&out, status.ok() ? "works" : status.message(), "\n");
      any_works |= status.ok();
      first_failure.Update(status);
    }
  }
  return any_works ? absl::OkStatus() : first_failure;
}

}  // namespace

DoctorReport Diagnose(const Backend& backend, const NetworkOptions& options) {
  DoctorReport report;
  const uint64_t limit = backend.platform->LockedMemoryLimit();
  report.text = absl::StrCat(
      "memlock (ulimit -l): ",
      limit == UINT64_MAX ? "unlimited" : absl::StrCat(limit / 1024, " KiB"),
      "\n");
  const absl::StatusOr<std::vector<DeviceReport>> devices =
      InspectDevices(backend, options);
  if (!devices.ok()) {
    report.obstacles.push_back(absl::StrCat(
        devices.status().message(),
        "\n  'rdma link' should list a device once its driver is loaded. With "
        "no NIC, "
        "'faultline run -- COMMAND' gives a program a simulated one."));
    return report;
  }
  for (const DeviceReport& device : *devices)
    DescribeDevice(device, report.text);
  absl::Status tried = TryOnContext(backend, options, RegisterMemory);
  if (tried.ok()) tried = TryPorts(backend, options, *devices, report.text);
  if (!tried.ok()) report.obstacles.emplace_back(tried.message());
  return report;
}

}  // namespace faultline::cli
