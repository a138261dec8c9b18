// The packets of a simulated run as a RoCEv2 capture.
#ifndef FAULTLINE_FAULTS_TRACE_PCAP_H_
#define FAULTLINE_FAULTS_TRACE_PCAP_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "faults/trace/trace.h"

namespace faultline::faults {

inline constexpr size_t kMaxCaptureBytes = size_t{512} << 20;

// The bytes of a pcap file, with each packet as it left its sender, lost later
// or not. A trace has no payload, address, key or immediate, so those
// are zero, as is the ICRC.
absl::StatusOr<std::string> PacketCapture(const Trace& trace);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_PCAP_H_
