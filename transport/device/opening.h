// Finding and opening devices. Every function may block, on any thread.
#ifndef FAULTLINE_TRANSPORT_DEVICE_OPENING_H_
#define FAULTLINE_TRANSPORT_DEVICE_OPENING_H_

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/device/device.h"
#include "transport/options.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// The devices that `options` ask for, best first. It is kNotFound if there is
// none, or if one that is named is missing.
absl::StatusOr<std::vector<std::string>> SelectDevices(
    Verbs& verbs, const NetworkOptions& options);

// Whether the device list can be read, and lacks the device of an open context.
// One that has been removed and has come back is another ibv_device, whatever
// its name.
bool IsUnlisted(Verbs& verbs, const ibv_device* device);

// A variable of the device's uevent file in sysfs, such as "DRIVER"; empty if
// it cannot be read.
std::string ReadUevent(Platform& platform, const ibv_device& device,
                       absl::string_view variable);

struct OpenResult {
  // Whatever `status` is, the caller must see to those that are not null.
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  DeviceFacts facts;
  // Why the device cannot be used at all.
  absl::Status status;
  // Why no port can be used at present; OK if one can.
  absl::Status ports;
};

OpenResult OpenNamedDevice(Verbs& verbs, Platform& platform,
                           const std::string& name,
                           const NetworkOptions& options);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_OPENING_H_
