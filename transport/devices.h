// The RDMA devices of a host, as the transport would use them.
#ifndef FAULTLINE_TRANSPORT_DEVICES_H_
#define FAULTLINE_TRANSPORT_DEVICES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "options.h"
#include "platform/backend.h"

namespace faultline {

struct GidReport {
  int index = 0;
  std::string address;  // "10.0.0.1" or "fe80::1".
  std::string type;     // "IB", "RoCE v1" or "RoCE v2".
};

struct PortReport {
  int number = 0;
  std::string state;       // "ACTIVE", "DOWN", ...
  std::string link_layer;  // "Ethernet" or "InfiniBand".
  int active_mtu = 0;      // In bytes.
  std::vector<GidReport> gids;
  int chosen_gid_index = -1;
  // What would stop the transport on this port; OK if nothing.
  absl::Status status;
  // The P_Key that it would dial with; 0 on RoCE. Bit 15 marks a full member.
  int chosen_pkey = 0;
};

struct DeviceReport {
  std::string name;
  std::string pci_address;  // Empty if it has none, as with Soft-RoCE.
  int numa_node = -1;       // -1 if unknown.
  uint32_t vendor_id = 0;
  std::string firmware;
  std::vector<PortReport> ports;
  // What would stop the transport on this device; OK if a port is usable.
  absl::Status status;
};

// Opens each device for a moment and checks it against `options`. Fails if
// there is no device, or if `options` would be wrong on any. May block. What a
// device twice refuses to destroy stays until the process ends.
absl::StatusOr<std::vector<DeviceReport>> InspectDevices(
    const Backend& backend, const NetworkOptions& options = {});

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_DEVICES_H_
