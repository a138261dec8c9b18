// The two ends of `faultline perf`. The client names each measurement to the
// server, which can be made to run nothing but those.
#ifndef FAULTLINE_TOOLS_PERF_SESSION_H_
#define FAULTLINE_TOOLS_PERF_SESSION_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "transport/transport.h"

namespace faultline::perf {

struct SessionOptions {
  std::string address;  // The server's. The other tools take the next port.
  NetworkOptions network;
  // The rest are the client's.
  std::vector<uint32_t> sizes;
  uint32_t iterations = 10'000;
  bool alone = false;                          // Leaves the other tools out.
  absl::Duration patience = absl::Minutes(2);  // For each run of one of those.
};

// Serves one client.
absl::Status Serve(const Backend& backend, const SessionOptions& options);

// Prints a table. False if a tool that is installed has failed.
absl::StatusOr<bool> Measure(const Backend& backend,
                             const SessionOptions& options);

}  // namespace faultline::perf

#endif  // FAULTLINE_TOOLS_PERF_SESSION_H_
