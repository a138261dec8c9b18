#include "verbs_sim/device/cqe_data.h"

#include <algorithm>
#include <cassert>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace faultline::sim::nic {

CqeData::Target CqeData::TargetIn(const Region& region) {
  if (region.iova == region.base) return Target::kTheBuffer;
  return region.base == reinterpret_cast<uintptr_t>(region.address)
             ? Target::kAnIova
             : Target::kDeviceMemory;
}

void CqeData::Append(const Extent& to, const char* bytes) {
  assert(to.length != 0 && length_ + to.length <= kMaxBytes);
  if (empty()) pieces_.clear();
  const auto length = static_cast<uint8_t>(to.length);
  pieces_.push_back(
      {&to.region->process, to.address, length, TargetIn(*to.region)});
  std::copy_n(bytes, length, &bytes_[length_]);
  length_ += length;
}

void CqeData::Store(const Object& cq) {
  assert(!empty());
  Target worst = Target::kTheBuffer;
  bool freed = false;
  const char* next = bytes_.data();
  for (const Piece& piece : pieces_) {
    worst = std::max(worst, piece.target);
    // They reach the buffer all the same, so that one bug gives one finding.
    Memory* memory = piece.process->memory;
    freed |= memory != nullptr &&
             !memory->Write(piece.address, next, piece.length) &&
             !memory->IsGone();
    next += piece.length;
  }
  const auto report = [&](FindingKind kind, const char* place) {
    cq.Report(kind,
              absl::StrCat("a poll of ", cq.Introduce(), ", has the CPU store ",
                           length_, " bytes ", place, ": up to ", kMaxBytes,
                           " arrive inside their completion "
                           "(scatter_to_cqe)"));
  };
  if (worst == Target::kDeviceMemory) {
    report(FindingKind::kCrash, "in device memory");
  } else if (worst == Target::kAnIova) {
    report(FindingKind::kCrash, "at an iova that is not their address");
  } else if (freed) {
    report(FindingKind::kDmaAfterFree, "in freed or unmapped memory");
  }
  Clear();
}

}  // namespace faultline::sim::nic
