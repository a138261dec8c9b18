// Memory as on a GPU: a simulated NIC can reach it, and the CPU faults on it.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_DEVICE_MEMORY_H_
#define FAULTLINE_VERBS_SIM_DEVICE_DEVICE_MEMORY_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace faultline::sim {

// Register address() with reg_mr, as peer memory, or dmabuf_fd() with
// reg_dmabuf_mr. DMA after it is destroyed is a dma-after-free finding.
class DeviceMemory {
 public:
  // Zeroed.
  static absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(size_t size);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  // A load or store here is a segmentation fault.
  void* address() const { return address_; }
  int dmabuf_fd() const { return fd_; }
  // The same bytes, for the test to fill and check in place of a GPU kernel.
  absl::Span<char> contents() const { return {contents_, size_}; }

 private:
  DeviceMemory() = default;

  void* address_ = nullptr;
  char* contents_ = nullptr;
  size_t size_ = 0;
  int fd_ = -1;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_DEVICE_DEVICE_MEMORY_H_
