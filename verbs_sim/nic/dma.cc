#include "verbs_sim/nic/dma.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "verbs_sim/checks/guarded_access.h"
#include "verbs_sim/nic/nic_qp.h"

namespace faultline::sim::nic {
namespace {

void ReportFreed(const DmaRange& range, bool wrote, const DmaCause& cause) {
  Mr& region = *range.region;
  if (region.process.memory->IsGone() || std::exchange(region.reported, true)) {
    return;
  }
  const std::string freed =
      region.process.local ? DescribeFree(range.address, range.length) : "";
  // A peer's request can be told only when it has no other.
  const Origin* posted = cause.posted;
  const NicQp* peer = posted == nullptr ? cause.qp.Peer() : nullptr;
  if (peer != nullptr && peer->sends.requests().size() == 1) {
    posted = &peer->sends.requests().front().posted;
  }
  Finding finding = {
      .kind = FindingKind::kDmaAfterFree,
      .message = absl::StrCat(
          cause.qp.name, wrote ? " wrote to" : " read",
          " memory that was freed or unmapped, through ", region.Describe(),
          ", for a request ", posted == nullptr ? "of its peer" : "posted ",
          posted == nullptr ? "" : region.core.Describe(*posted)),
      .details = freed,
      .check = wrote ? "dma-write" : "dma-read"};
  // Any request may be the one that finds the memory gone.
  region.Identify(finding);
  if (posted != nullptr) region.core.AddStack(finding, "posted at", *posted);
  region.core.Report(std::move(finding));
}

// Every access starts here, with a range that a key has just granted.
bool IsStillMapped(const DmaRange& range) {
  assert(range.region != nullptr && range.region->alive() && range.length != 0);
  assert(range.region->pin.has_value() &&
         range.region->process.memory != nullptr);
  return !range.region->pin->WasUnmapped(range.address, range.length);
}

Memory& MemoryOf(const DmaRange& range) {
  return *range.region->process.memory;
}

bool TryWrite(const DmaRange& to, const char* from, CqeData* cqe) {
  if (cqe == nullptr) {
    return IsStillMapped(to) && MemoryOf(to).Write(to.address, from, to.length);
  }
  // Another NIC would write now, so freed memory is a bug even with no poll.
  char old_bytes[CqeData::kMaxBytes];
  assert(to.length <= sizeof old_bytes);
  if (!TryDmaRead(to, old_bytes)) return false;
  cqe->Append(to, from);
  return true;
}

void CopyRange(const DmaRange& to, const DmaCause& writer, const DmaRange& from,
               const DmaCause& reader) {
  assert(to.length == from.length);
  if (IsStillMapped(to) && IsStillMapped(from) &&
      MemoryOf(to).CopyFrom(to.address, MemoryOf(from), from.address,
                            to.length)) {
    return;
  }
  constexpr uint64_t kChunk = 256 << 10;
  std::vector<char>& buffer = to.region->cluster.bounce_buffer;
  buffer.resize(std::max<uint64_t>(buffer.size(), std::min(kChunk, to.length)));
  for (uint64_t done = 0; done < to.length; done += kChunk) {
    const uint64_t bytes = std::min(kChunk, to.length - done);
    DmaRead({{from.region, from.address + done, bytes}}, buffer.data(), reader);
    DmaWrite({{to.region, to.address + done, bytes}}, buffer.data(), writer);
  }
}

}  // namespace

bool TryDmaRead(const DmaRange& from, void* to) {
  return IsStillMapped(from) &&
         MemoryOf(from).Read(from.address, to, from.length);
}

void DmaRead(absl::Span<const DmaRange> from, void* to, const DmaCause& cause) {
  char* next = static_cast<char*>(to);
  for (const DmaRange& range : from) {
    if (!TryDmaRead(range, next)) {
      std::memset(next, 0, range.length);
      ReportFreed(range, /*wrote=*/false, cause);
    }
    next += range.length;
  }
}

void DmaWrite(absl::Span<const DmaRange> to, const void* from,
              const DmaCause& cause, CqeData* cqe) {
  if (cqe != nullptr) cqe->Clear();
  const char* next = static_cast<const char*>(from);
  for (const DmaRange& range : to) {
    if (!TryWrite(range, next, cqe)) ReportFreed(range, /*wrote=*/true, cause);
    next += range.length;
  }
}

void DmaCopy(absl::Span<DmaRange> to, const DmaCause& writer,
             absl::Span<DmaRange> from, const DmaCause& reader) {
  const auto take = [](absl::Span<DmaRange>& list, uint64_t bytes) {
    DmaRange& first = list.front();
    const DmaRange taken = {first.region, first.address, bytes};
    first.address += bytes;
    first.length -= bytes;
    if (first.length == 0) list.remove_prefix(1);
    return taken;
  };
  while (!to.empty() && !from.empty()) {
    const uint64_t bytes = std::min(to.front().length, from.front().length);
    CopyRange(take(to, bytes), writer, take(from, bytes), reader);
  }
  assert(to.empty() && from.empty());
}

uint64_t DmaAtomic(const DmaRange& target, ibv_wr_opcode opcode,
                   uint64_t compare_add, uint64_t swap, const DmaCause& cause) {
  assert(IsAtomic(opcode) && target.length == kAtomicBytes);
  uint64_t found = 0;
  DmaRead({target}, &found, cause);
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    const uint64_t sum = found + compare_add;
    DmaWrite({target}, &sum, cause);
  } else if (found == compare_add) {
    DmaWrite({target}, &swap, cause);
  }
  return found;
}

}  // namespace faultline::sim::nic
