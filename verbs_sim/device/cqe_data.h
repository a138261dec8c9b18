// Scatter to CQE: a short payload travels inside its completion, and the CPU
// stores it in the request's buffer during the poll.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_CQE_DATA_H_
#define FAULTLINE_VERBS_SIM_DEVICE_CQE_DATA_H_

#include <array>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "verbs_sim/device/objects.h"

namespace faultline::sim::nic {

class CqeData {
 public:
  // What a completion of 64 bytes has room for.
  static constexpr uint64_t kMaxBytes = 32;

  static bool Fits(const Profile& profile, uint64_t length) {
    return length != 0 && length <= kMaxBytes && profile.scatter_to_cqe;
  }

  bool empty() const { return length_ == 0; }
  void Clear() { length_ = 0; }
  // Keeps the bytes that are meant for `to`. Its region may go before Store.
  void Append(const Extent& to, const char* bytes);
  // Does the CPU's part, and is empty afterwards. A store that would fault is a
  // finding about `cq`.
  [[gnu::noinline]] void Store(const Object& cq);

 private:
  // What the CPU finds at the address that the request gave.
  enum class Target : uint8_t { kTheBuffer, kDeviceMemory, kAnIova };

  struct Piece {
    Process* process;
    uint64_t address;
    uint8_t length;
    Target target;
  };

  static Target TargetIn(const Region& region);

  uint8_t length_ = 0;
  std::array<char, kMaxBytes> bytes_ = {};
  absl::InlinedVector<Piece, 1> pieces_;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_CQE_DATA_H_
