// The namespaces of a deterministic run, in which process ids and ports are the
// same each time.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_NAMESPACES_H_
#define FAULTLINE_VERBS_SIM_PROCESS_NAMESPACES_H_

#include <sys/types.h>

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace faultline::sim {

// Beside loopback there is one interface, since libfabric wants one. It leads
// nowhere, so what is sent to this neighbour on it is lost.
inline constexpr const char* kSilentAddress = "192.0.2.2";

// The run has an empty one of its own.
inline constexpr const char* kSharedMemoryFolder = "/dev/shm";

// As fork, but the child is process 1 of new namespaces, and must call
// SetUpNamespaces. The caller must have no other threads.
absl::StatusOr<pid_t> ForkIntoNamespaces();
// `directory` is for the files that stand in for the kernel's.
absl::Status SetUpNamespaces(const std::string& directory);

// Moves this process into a network namespace like that of such a run.
absl::Status EnterNetworkNamespace();

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_NAMESPACES_H_
