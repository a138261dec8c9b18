#include "tests/workloads/payload.h"

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <random>

namespace faultline::workloads {
namespace {

constexpr size_t kStarts = 65521;  // A prime.
// Keeps a buffer of zeros from passing for message 0.
constexpr uint32_t kIdMask = 0x5a3c96e1;

}  // namespace

absl::string_view Noise(int id, size_t size) {
  static const std::string* const noise = [] {
    auto* bytes = new std::string(kStarts + kLargestPayload, '\0');
    std::minstd_rand random;
    for (char& byte : *bytes) byte = static_cast<char>(random() >> 8);
    return bytes;
  }();
  assert(size <= kLargestPayload);
  return {noise->data() + static_cast<size_t>(id) * 7919 % kStarts, size};
}

std::string MessageBytes(int id, size_t size) {
  std::string bytes(Noise(id, size));
  const uint32_t head = id ^ kIdMask;
  std::memcpy(bytes.data(), &head, std::min(size, kIdBytes));
  return bytes;
}

Digest Digest::Of(absl::string_view bytes) {
  Digest digest = {.head = std::string(bytes.substr(0, kIdBytes))};
  if (bytes.size() > kIdBytes) {
    digest.intact = digest.id() >= 0 && bytes.size() <= kLargestPayload &&
                    bytes.substr(kIdBytes) ==
                        Noise(digest.id(), bytes.size()).substr(kIdBytes);
  }
  return digest;
}

bool Digest::IsOf(int id) const {
  return intact && head == MessageBytes(id, head.size());
}

int Digest::id() const {
  if (head.size() < kIdBytes) return -1;
  uint32_t word = 0;
  std::memcpy(&word, head.data(), kIdBytes);
  return static_cast<int>(word ^ kIdMask);
}

}  // namespace faultline::workloads
