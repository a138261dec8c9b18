#include "tools/cli/doctor_report.h"

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/cli/doctor_loopback.h"
#include "transport/transport.h"

namespace faultline::cli {
namespace {

// About what the default pools take for a few peers.
constexpr size_t kTrialBytes = size_t{4} << 20;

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

// The limit alone does not tell: CAP_IPC_LOCK lifts it.
absl::Status TryRegistering(const Backend& backend,
                            const NetworkOptions& options) {
  const absl::StatusOr<std::unique_ptr<Context>> context =
      Context::Open(backend, {.network = options});
  if (!context.ok()) return context.status();
  const auto memory = std::make_shared<std::string>(kTrialBytes, '\0');
  absl::Status status =
      (*context)
          ->Register(memory->data(), memory->size(), {.owner = memory})
          .status();
  status.Update((*context)->Close());
  return status;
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
      const absl::Status status = TryLoopback(backend, options);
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
  absl::Status tried = TryRegistering(backend, options);
  if (tried.ok()) tried = TryPorts(backend, options, *devices, report.text);
  if (!tried.ok()) report.obstacles.emplace_back(tried.message());
  return report;
}

}  // namespace faultline::cli
