#include "verbs_sim/device/dma.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "verbs_sim/checks/guarded_access.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"

namespace faultline::sim::nic {
namespace {

constexpr uint64_t kSamples = 16;
constexpr uint64_t kSampleBytes = 64;
constexpr uint64_t kSampledBytes = kSamples * kSampleBytes;

std::string PostStack(const Core& core, const Origin* posted) {
  const std::string stack = posted == nullptr ? "" : core.StackOf(*posted);
  return stack.empty() ? "" : absl::StrCat("  posted at:\n", stack);
}

[[gnu::cold, gnu::noinline]] void ReportFreed(const Extent& extent,
                                              const char* access,
                                              const DmaCause& cause) {
  Region& region = *extent.region;
  if (region.process.memory->IsGone() || std::exchange(region.reported, true)) {
    return;
  }
  const std::string freed =
      region.process.local ? DescribeFree(extent.address, extent.length) : "";
  // A peer's request can be told only when it has no other.
  const Origin* posted = cause.posted;
  const Qp* peer = posted == nullptr ? cause.qp.Peer() : nullptr;
  if (peer != nullptr && peer->requester.queue().size() == 1) {
    posted = &peer->requester.queue().front().posted;
  }
  region.Report(
      FindingKind::kDmaAfterFree,
      absl::StrCat(cause.qp.name, " ", access,
                   " memory that was freed or unmapped, through ",
                   region.Introduce(), ", for a request ",
                   posted == nullptr ? "of its peer" : "posted ",
                   posted == nullptr ? "" : region.core.Describe(*posted)),
      freed + PostStack(region.core, posted));
}

Denial GrantNothing(Extent& extent) {
  extent = {};
  return Denial::kNone;
}

bool IsStillMapped(const Extent& extent) {
  return !extent.region->pin->WasUnmapped(extent.address, extent.length);
}

bool TryRead(const Extent& from, void* to) {
  if (!IsStillMapped(from)) return false;
  return from.region->local
             ? GuardedCopy(to, PointerTo(from.address), from.length)
             : from.region->process.memory->Read(from.address, to, from.length);
}

bool TryCopy(const Extent& to, const Extent& from) {
  if (!IsStillMapped(to) || !IsStillMapped(from)) return false;
  if (to.region->local && from.region->local) {
    return GuardedCopy(PointerTo(to.address), PointerTo(from.address),
                       to.length);
  }
  return to.region->process.memory->CopyFrom(
      to.address, *from.region->process.memory, from.address, to.length);
}

// Calls `visit(extent, bytes before it)` for each piece of the range.
template <typename Visit>
Denial ForEachExtent(const Pd& pd, const SgeList& sges, uint64_t offset,
                     uint64_t length, bool write, const Visit& visit) {
  uint64_t done = 0;
  for (const ibv_sge& entry : sges) {
    if (done == length) break;
    if (offset >= entry.length) {
      offset -= entry.length;
      continue;
    }
    const auto bytes =
        static_cast<uint32_t>(std::min(entry.length - offset, length - done));
    Extent extent;
    const Denial denial = ResolveLocal(
        pd, {entry.addr + offset, bytes, entry.lkey}, write, extent);
    if (denial != Denial::kNone) return denial;
    visit(extent, done);
    done += bytes;
    offset = 0;
  }
  return Denial::kNone;
}

bool MixIn(const Extent& sample, uint64_t& hash) {
  uint64_t words[kSampledBytes / 8];
  const uint64_t count = (sample.length + 7) / 8;
  words[count - 1] = 0;
  if (!TryRead(sample, words)) return false;
  for (uint64_t i = 0; i < count; ++i) {
    hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return true;
}

// Evenly spaced samples of a large entry, with both ends. Another process costs
// a system call a sample, so it gets one.
[[gnu::noinline]] bool MixInSamples(Extent extent, uint64_t& hash) {
  if (!extent.region->process.local) {
    return MixIn({extent.region, extent.address, kSampledBytes}, hash);
  }
  for (uint64_t i = 0; i < kSamples; ++i) {
    const uint64_t offset = (extent.length - kSampleBytes) * i / (kSamples - 1);
    if (!MixIn({extent.region, extent.address + offset, kSampleBytes}, hash)) {
      return false;
    }
  }
  return true;
}

bool MixInEntry(const Extent& extent, uint64_t& hash) {
  return extent.length <= kSampledBytes ? MixIn(extent, hash)
                                        : MixInSamples(extent, hash);
}

// False if the buffer cannot be read, which the DMA itself will report.
bool Fingerprint(const Qp& qp, const SendRequest& request, uint64_t& hash) {
  hash = 0;
  for (const ibv_sge& entry : request.sges) {
    if (entry.length == 0) continue;
    Extent extent;
    if (ResolveLocal(*qp.pd, entry, false, extent) != Denial::kNone ||
        !MixInEntry(extent, hash)) {
      return false;
    }
  }
  return true;
}

[[gnu::cold, gnu::noinline]] void ReportChanged(const Qp& qp,
                                                SendRequest& request) {
  request.has_fingerprint = false;
  qp.Report(
      FindingKind::kBufferInFlight,
      absl::StrCat(
          "the buffer of a ", kWrOpcodeNames.Name(request.opcode), " of ",
          request.length, " bytes, posted ", qp.core.Describe(request.posted),
          ", changed while it still had to be read by ", qp.Introduce()),
      PostStack(qp.core, &request.posted));
}

[[gnu::noinline]] void CopyThroughBuffer(Extent to, DmaCause writer,
                                         Extent from, DmaCause reader) {
  constexpr uint64_t kChunk = 256 << 10;
  std::vector<char>& buffer = to.region->network.bounce_buffer();
  buffer.resize(std::max<uint64_t>(buffer.size(), std::min(kChunk, to.length)));
  for (uint64_t done = 0; done < to.length; done += kChunk) {
    const uint64_t bytes = std::min(kChunk, to.length - done);
    DmaRead({from.region, from.address + done, bytes}, buffer.data(), reader);
    DmaWrite({to.region, to.address + done, bytes}, buffer.data(), writer);
  }
}

}  // namespace

std::string Explain(Denial denial, const char* key) {
  switch (denial) {
    case Denial::kOtherPd:
      return absl::StrCat(key, " belongs to another PD");
    case Denial::kOtherQp:
      return absl::StrCat(key, " is of a window bound through another QP");
    case Denial::kNoRight:
      return absl::StrCat(key, " does not grant that access");
    case Denial::kOutOfBounds:
      return absl::StrCat(key, " does not cover all of the bytes");
    default:
      return absl::StrCat(key, " names no live region or bound window");
  }
}

ibv_wc_status LocalStatus(const Profile& profile, Denial denial) {
  return profile.local_errors == Profile::LocalErrors::kOperation &&
                 denial != Denial::kOutOfBounds
             ? IBV_WC_LOC_QP_OP_ERR
             : IBV_WC_LOC_PROT_ERR;
}

Denial ResolveLocal(const Pd& pd, const ibv_sge& entry, bool write,
                    Extent& extent) {
  if (entry.length == 0) return GrantNothing(extent);
  Keyed* owner = pd.device.keys.Find(entry.lkey);
  if (owner == nullptr || owner->kind != ObjectKind::kMr ||
      owner->lkey != entry.lkey) {
    return Denial::kUnknownKey;
  }
  if (owner->pd != &pd) return Denial::kOtherPd;
  if (write && (owner->access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return Denial::kNoRight;
  }
  if (!owner->Covers(entry.addr, entry.length)) return Denial::kOutOfBounds;
  extent = {static_cast<Region*>(owner),
            owner->base + (entry.addr - owner->iova), entry.length};
  return Denial::kNone;
}

Denial ResolveRemote(const Qp& qp, uint32_t rkey, uint64_t address,
                     uint64_t length, unsigned right, Extent& extent) {
  if (length == 0) return GrantNothing(extent);
  Keyed* owner = qp.device.keys.Find(rkey);
  if (owner == nullptr || owner->rkey != rkey) return Denial::kUnknownKey;
  Region* region = nullptr;
  if (owner->kind == ObjectKind::kMw) {
    const auto& window = static_cast<const Window&>(*owner);
    region = window.region;
    if (region == nullptr || !region->alive()) return Denial::kUnknownKey;
    if (window.type == IBV_MW_TYPE_2 && window.qp_ordinal != qp.ordinal) {
      return Denial::kOtherQp;
    }
  } else {
    region = static_cast<Region*>(owner);
  }
  if (owner->pd != qp.pd) return Denial::kOtherPd;
  if ((owner->access & right) == 0) return Denial::kNoRight;
  if (!owner->Covers(address, length)) return Denial::kOutOfBounds;
  extent = {region, owner->base + (address - owner->iova), length};
  return Denial::kNone;
}

void DmaRead(const Extent& from, void* to, const DmaCause& cause) {
  if (from.length == 0 || TryRead(from, to)) return;
  std::memset(to, 0, from.length);
  ReportFreed(from, "read", cause);
}

void DmaWrite(const Extent& to, const void* from, const DmaCause& cause) {
  if (to.length == 0) return;
  if (!IsStillMapped(to) ||
      !to.region->process.memory->Write(to.address, from, to.length)) {
    ReportFreed(to, "wrote to", cause);
  }
}

void DmaCopy(const Extent& to, const DmaCause& writer, const Extent& from,
             const DmaCause& reader) {
  if (!TryCopy(to, from)) CopyThroughBuffer(to, writer, from, reader);
}

uint64_t DmaAtomic(const Extent& target, ibv_wr_opcode opcode,
                   uint64_t compare_add, uint64_t swap, const DmaCause& cause) {
  uint64_t found = 0;
  DmaRead(target, &found, cause);
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    const uint64_t sum = found + compare_add;
    DmaWrite(target, &sum, cause);
  } else if (found == compare_add) {
    DmaWrite(target, &swap, cause);
  }
  return found;
}

Denial Gather(const Pd& pd, const SgeList& sges, uint64_t offset, char* to,
              uint64_t length, const DmaCause& cause) {
  return ForEachExtent(pd, sges, offset, length, false,
                       [&](const Extent& extent, uint64_t done) {
                         DmaRead(extent, to + done, cause);
                       });
}

Denial Scatter(const Pd& pd, const SgeList& sges, uint64_t offset,
               const void* from, uint64_t length, const DmaCause& cause) {
  return ForEachExtent(
      pd, sges, offset, length, true, [&](const Extent& extent, uint64_t done) {
        DmaWrite(extent, static_cast<const char*>(from) + done, cause);
      });
}

Denial ScatterToCqe(const Pd& pd, const SgeList& sges, const void* from,
                    uint64_t length, const DmaCause& cause, CqeData& data) {
  data.Clear();
  return ForEachExtent(
      pd, sges, 0, length, true, [&](const Extent& extent, uint64_t done) {
        // Another NIC would write now, so this is a bug even with no poll.
        char old_bytes[CqeData::kMaxBytes];
        if (!TryRead(extent, old_bytes)) {
          return ReportFreed(extent, "wrote to", cause);
        }
        data.Append(extent, static_cast<const char*>(from) + done);
      });
}

void RememberBuffer(const Qp& qp, SendRequest& request) {
  // A fenced request may well send what an earlier read is still fetching.
  if (!qp.profile().check_buffers ||
      (request.flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)) != 0 ||
      !(IsWrite(request.opcode) || IsSend(request.opcode))) {
    return;
  }
  const ibv_sge* only = request.sges.only();
  if (only == nullptr || only->length == 0) {
    request.has_fingerprint = Fingerprint(qp, request, request.fingerprint);
  } else if (ResolveLocal(*qp.pd, *only, false, request.source) ==
             Denial::kNone) {
    request.source_version = qp.device.keys.version();
    request.has_fingerprint = MixInEntry(request.source, request.fingerprint);
  }
}

void CheckBufferUnchanged(const Qp& qp, SendRequest& request) {
  uint64_t fingerprint = 0;
  if (request.has_fingerprint && Fingerprint(qp, request, fingerprint) &&
      fingerprint != request.fingerprint) {
    ReportChanged(qp, request);
  }
}

void CheckBufferUnchanged(const Qp& qp, SendRequest& request,
                          absl::Span<const Extent> buffer) {
  if (!request.has_fingerprint) return;
  uint64_t fingerprint = 0;
  for (const Extent& extent : buffer) {
    if (!MixInEntry(extent, fingerprint)) return;
  }
  if (fingerprint != request.fingerprint) ReportChanged(qp, request);
}

}  // namespace faultline::sim::nic
