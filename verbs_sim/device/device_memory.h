// Memory as on a GPU: a simulated NIC can reach it, and the CPU faults on it.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_DEVICE_MEMORY_H_
#define FAULTLINE_VERBS_SIM_DEVICE_DEVICE_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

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

namespace nic {

// Where the NIC finds a range of some DeviceMemory; 0 if it lies within none.
uint64_t DeviceBytesAt(uint64_t address, uint64_t length);
// The same, but nullopt if `fd` is not the dma-buf of any.
std::optional<uint64_t> DmabufBytesAt(int fd, uint64_t offset, uint64_t length);

}  // namespace nic
}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_DEVICE_DEVICE_MEMORY_H_
