#include "verbs_sim/device/device_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "transport/platform/tsan.h"

namespace faultline::sim {
namespace {

// Like an address space, it belongs to the process rather than to a world.
struct Allocations {
  std::mutex mutex;
  std::vector<const DeviceMemory*> all;
};

Allocations& TheAllocations() {
  static Allocations& allocations =
      *faultline::internal::NewStatic<Allocations>();
  return allocations;
}

uint64_t BytesWithin(const DeviceMemory& memory, uint64_t offset,
                     uint64_t length) {
  const absl::Span<char> contents = memory.contents();
  return offset < contents.size() && length <= contents.size() - offset
             ? reinterpret_cast<uintptr_t>(contents.data()) + offset
             : 0;
}

void* MapOrNull(size_t size, int protection, int fd) {
  void* mapping = mmap(nullptr, size, protection, MAP_SHARED, fd, 0);
  return mapping == MAP_FAILED ? nullptr : mapping;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceMemory>> DeviceMemory::Allocate(
    size_t size) {
  std::unique_ptr<DeviceMemory> memory(new DeviceMemory);
  memory->size_ = size;
  const int fd = memory->fd_ = memfd_create("device memory", MFD_CLOEXEC);
  if (fd >= 0 && ftruncate(fd, static_cast<off_t>(size)) == 0) {
    memory->address_ = MapOrNull(size, PROT_NONE, fd);
    memory->contents_ =
        static_cast<char*>(MapOrNull(size, PROT_READ | PROT_WRITE, fd));
  }
  if (memory->address_ == nullptr || memory->contents_ == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", size,
                     " bytes of device memory: ", std::strerror(errno)));
  }
  const std::lock_guard lock(TheAllocations().mutex);
  TheAllocations().all.push_back(memory.get());
  return memory;
}

DeviceMemory::~DeviceMemory() {
  const std::lock_guard lock(TheAllocations().mutex);
  std::erase(TheAllocations().all, this);
  if (address_ != nullptr) munmap(address_, size_);
  if (contents_ != nullptr) munmap(contents_, size_);
  if (fd_ >= 0) close(fd_);
}

namespace nic {

uint64_t DeviceBytesAt(uint64_t address, uint64_t length) {
  const std::lock_guard lock(TheAllocations().mutex);
  for (const DeviceMemory* memory : TheAllocations().all) {
    const uint64_t bytes = BytesWithin(
        *memory, address - reinterpret_cast<uintptr_t>(memory->address()),
        length);
    if (bytes != 0) return bytes;
  }
  return 0;
}

std::optional<uint64_t> DmabufBytesAt(int fd, uint64_t offset,
                                      uint64_t length) {
  struct stat given;
  if (fstat(fd, &given) != 0) return std::nullopt;
  const std::lock_guard lock(TheAllocations().mutex);
  for (const DeviceMemory* memory : TheAllocations().all) {
    struct stat own;
    if (fstat(memory->dmabuf_fd(), &own) == 0 && own.st_dev == given.st_dev &&
        own.st_ino == given.st_ino) {
      return BytesWithin(*memory, offset, length);
    }
  }
  return std::nullopt;
}

}  // namespace nic
}  // namespace faultline::sim
