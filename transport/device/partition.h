// Choosing a P_Key from an InfiniBand port's table.
#ifndef FAULTLINE_TRANSPORT_DEVICE_PARTITION_H_
#define FAULTLINE_TRANSPORT_DEVICE_PARTITION_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace faultline::internal {

inline constexpr uint16_t kFullMember = 0x8000;

// A P_Key without its membership bit. 0 is no partition.
constexpr int PartitionOf(int pkey) { return pkey & (kFullMember - 1); }

struct PkeySlot {
  uint16_t pkey = 0;
  uint16_t index = 0;
};

// The first full member, or else the first limited one, that is in the
// partition of `wanted` and can talk to `peer`; 0 leaves either open. Reads no
// more of the table than it must. It is kFailedPrecondition if only `peer`
// stands in the way.
absl::StatusOr<PkeySlot> ChoosePkey(
    int table_length, absl::FunctionRef<absl::StatusOr<uint16_t>(int)> read,
    int wanted, uint16_t peer);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_PARTITION_H_
