#include "tools/cli/doctor_report.h"

#include <cstdint>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "transport/transport.h"

namespace faultline::cli {
namespace {

// About what the default pools take for a few peers.
constexpr size_t kTrialBytes = size_t{4} << 20;

void DescribePort(const PortReport& port, std::string& out) {
  absl::StrAppendFormat(&out, "  port %d: %s, %s, MTU %d\n", port.number,
                        port.state, port.link_layer, port.active_mtu);
  for (const GidReport& gid : port.gids) {
    absl::StrAppendFormat(
        &out, "    GID %-3d %-8s %s%s\n", gid.index, gid.type, gid.address,
        gid.index == port.chosen_gid_index ? "  (chosen)" : "");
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

}  // namespace

Diagnosis Diagnose(const Backend& backend, const NetworkOptions& options) {
  Diagnosis diagnosis;
  const uint64_t limit = backend.platform->LockedMemoryLimit();
  diagnosis.report = absl::StrCat(
      "memlock (ulimit -l): ",
      limit == UINT64_MAX ? "unlimited" : absl::StrCat(limit / 1024, " KiB"),
      "\n");
  const absl::StatusOr<std::vector<DeviceReport>> devices =
      InspectDevices(backend, options);
  if (!devices.ok()) {
    diagnosis.obstacles.push_back(absl::StrCat(
        devices.status().message(),
        "\n  'rdma link' should list a device once its driver is loaded. With "
        "no NIC, "
        "'faultline run -- COMMAND' gives a program a simulated one."));
    return diagnosis;
  }
  for (const DeviceReport& device : *devices)
    DescribeDevice(device, diagnosis.report);
  if (const absl::Status tried = TryRegistering(backend, options);
      !tried.ok()) {
    diagnosis.obstacles.emplace_back(tried.message());
  }
  return diagnosis;
}

}  // namespace faultline::cli
