// Work requests, as the NIC keeps them after the post.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_WORK_H_
#define FAULTLINE_VERBS_SIM_DEVICE_WORK_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "verbs_sim/device/cqe_data.h"
#include "verbs_sim/device/objects.h"
#include "verbs_sim/wire/ring.h"
#include "verbs_sim/world/origin.h"

namespace faultline::sim::nic {

// Allocates only for more than one entry, and keeps what it allocated.
class SgeList {
 public:
  void Assign(const ibv_sge* entries, int count) {
    count_ = static_cast<uint16_t>(count);
    if (count == 1) {
      // One wide load would have to wait for the caller's narrower stores.
      one_.addr = entries->addr;
      one_.length = entries->length;
      one_.lkey = entries->lkey;
      return;
    }
    if (count > capacity_) {
      many_ = std::make_unique<ibv_sge[]>(count);
      capacity_ = static_cast<uint16_t>(count);
    }
    for (int i = 0; i < count; ++i) many_[i] = entries[i];
  }

  // Leaves `other` with nothing of use, but whatever this one had allocated.
  void TakeFrom(SgeList& other) {
    one_ = other.one_;
    count_ = other.count_;
    if (count_ <= 1) return;
    many_.swap(other.many_);
    std::swap(capacity_, other.capacity_);
  }

  const ibv_sge* begin() const { return count_ > 1 ? many_.get() : &one_; }
  const ibv_sge* end() const { return begin() + count_; }
  const ibv_sge* only() const { return count_ == 1 ? &one_ : nullptr; }
  uint64_t bytes() const {
    if (count_ == 1) return one_.length;
    uint64_t sum = 0;
    for (const ibv_sge& entry : *this) sum += entry.length;
    return sum;
  }

 private:
  ibv_sge one_ = {};
  std::unique_ptr<ibv_sge[]> many_;
  uint16_t count_ = 0;
  uint16_t capacity_ = 0;
};

struct RecvRequest {
  uint64_t wr_id = 0;
  SgeList sges;
  Origin posted;
};

struct RecvQueue {
  Ring<RecvRequest> requests;
  uint32_t depth = 0;
  uint32_t max_sge = 0;
};

// What only some send requests need.
struct SendExtras {
  Path path;  // Of a datagram.
  uint32_t remote_qpn = 0;
  std::weak_ptr<Object> window;  // Of a bind.
  std::weak_ptr<Object> region;
  ibv_mw_bind_info bind = {};
  CqeData response;     // If `response_in_cqe`.
  std::string failure;  // Why `status` is what it is.
};

enum class Stage : uint8_t {
  kPosted,
  kCleared,  // Faults have had their say.
  kStarted,  // It has its PSNs.
};

// What the NIC notes about a send request. A post clears it.
struct SendProgress {
  Stage stage = Stage::kPosted;
  bool has_fingerprint = false;
  bool has_port_time = false;  // Only a whole message books it in advance.
  bool response_in_cqe = false;
  bool injected = false;    // Whether a fault chose `status`.
  uint8_t reads_ahead = 0;  // Outstanding when it started.
  // An error here ends the request once it is the oldest.
  ibv_wc_status status = IBV_WC_SUCCESS;
  uint32_t vendor_err = 0;
  uint32_t packets = 0;
  uint64_t first_psn = 0;
  uint64_t fingerprint = 0;
  // `source` holds while the device's keys are at this version, which 0 is not.
  uint64_t source_version = 0;
  Nanos due = 0;  // When the NIC gets to it.
};

struct SendRequest : SendProgress {
  SendExtras& extras() {
    if (rare == nullptr) rare = std::make_unique<SendExtras>();
    return *rare;
  }
  bool is_inline() const { return (flags & IBV_SEND_INLINE) != 0; }
  uint64_t end_psn() const { return first_psn + packets; }

  uint64_t wr_id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  unsigned flags = 0;
  uint32_t immediate = 0;  // Or the key to invalidate.
  uint32_t key = 0;        // An rkey, a Q_Key, or the key that a bind gives.
  uint64_t length = 0;
  uint64_t remote_address = 0;
  uint64_t compare_add = 0;
  uint64_t swap = 0;
  Origin posted;
  SgeList sges;
  Extent source = {};  // Of its only entry, as resolved at the post.
  std::vector<char> inline_data;
  std::unique_ptr<SendExtras> rare;
};

struct Srq final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kSrq;
  using Object::Object;
  void Release() override { queue.requests.Clear(); }

  Pd* pd = nullptr;
  RecvQueue queue;
  uint32_t limit = 0;  // 0 when it is not armed.
  ibv_srq abi = {};
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_WORK_H_
