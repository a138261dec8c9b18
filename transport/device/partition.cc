#include "transport/device/partition.h"

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace faultline::internal {
namespace {

bool CanTalk(uint16_t a, uint16_t b) {
  return PartitionOf(a) == PartitionOf(b) && ((a | b) & kFullMember) != 0;
}

}  // namespace

absl::StatusOr<PkeySlot> ChoosePkey(
    int table_length, absl::FunctionRef<absl::StatusOr<uint16_t>(int)> read,
    int wanted, uint16_t peer) {
  std::optional<PkeySlot> limited;
  std::string unfit;
  for (int index = 0; index < table_length; ++index) {
    const absl::StatusOr<uint16_t> pkey = read(index);
    if (!pkey.ok()) return pkey.status();
    if (PartitionOf(*pkey) == 0 ||
        (wanted != 0 && PartitionOf(*pkey) != PartitionOf(wanted))) {
      continue;
    }
    const PkeySlot slot = {*pkey, static_cast<uint16_t>(index)};
    if (peer != 0 && !CanTalk(*pkey, peer)) {
      absl::StrAppendFormat(&unfit, " %#06x", *pkey);
    } else if ((*pkey & kFullMember) != 0) {
      return slot;
    } else if (!limited.has_value()) {
      limited = slot;
    }
  }
  if (limited.has_value()) return *limited;
  if (!unfit.empty()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the P_Key %#06x cannot talk to any of:%s; the two ends need the same "
        "partition (the option pkey), and one of them full membership",
        peer, unfit));
  }
  // The subnet manager may yet add it.
  return absl::UnavailableError(
      wanted == 0 ? "it is in no partition"
                  : absl::StrFormat("it is not in the partition of pkey %#06x",
                                    wanted));
}

}  // namespace faultline::internal
