#include "verbs_sim/nic/buffer_check.h"

#include <infiniband/verbs.h>

#include <cassert>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "verbs_sim/nic/dma.h"
#include "verbs_sim/nic/keys.h"

namespace faultline::sim::nic {
namespace {

constexpr uint64_t kSamples = 16;
constexpr uint64_t kSampleBytes = 64;
constexpr uint64_t kSampledBytes = kSamples * kSampleBytes;

bool MixIn(const DmaRange& sample, uint64_t& hash) {
  assert(sample.length != 0 && sample.length <= kSampledBytes);
  uint64_t words[kSampledBytes / 8];
  const uint64_t count = (sample.length + 7) / 8;
  words[count - 1] = 0;
  if (!TryDmaRead(sample, words)) return false;
  for (uint64_t i = 0; i < count; ++i) {
    hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return true;
}

// Evenly spaced samples of a large entry, with both ends. Another process costs
// a system call a sample, so it gets one.
bool MixInEntry(const DmaRange& range, uint64_t& hash) {
  if (range.length <= kSampledBytes) return MixIn(range, hash);
  if (!range.region->process.local) {
    return MixIn({range.region, range.address, kSampledBytes}, hash);
  }
  for (uint64_t i = 0; i < kSamples; ++i) {
    const uint64_t offset = (range.length - kSampleBytes) * i / (kSamples - 1);
    if (!MixIn({range.region, range.address + offset, kSampleBytes}, hash)) {
      return false;
    }
  }
  return true;
}

// False if the buffer cannot be read, which the DMA itself will report.
bool Fingerprint(const DmaRanges& buffer, uint64_t& hash) {
  hash = 0;
  for (const DmaRange& range : buffer) {
    if (!MixInEntry(range, hash)) return false;
  }
  return true;
}

bool ResolveBuffer(const Qp& qp, const SendRequest& request,
                   DmaRanges& buffer) {
  return ResolveList(*qp.pd, request.sges, 0, request.length, false, buffer) ==
         KeyError::kNone;
}

}  // namespace

void RememberBuffer(const Qp& qp, SendRequest& request) {
  // A fenced request may well send what an earlier read is still fetching.
  if (!qp.profile().check_buffers ||
      (request.flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)) != 0 ||
      !(IsWrite(request.opcode) || IsSend(request.opcode))) {
    return;
  }
  DmaRanges buffer;
  request.has_fingerprint = ResolveBuffer(qp, request, buffer) &&
                            Fingerprint(buffer, request.fingerprint);
}

void CheckBufferUnchanged(const Qp& qp, SendRequest& request) {
  DmaRanges buffer;
  if (request.has_fingerprint && ResolveBuffer(qp, request, buffer)) {
    CheckBufferUnchanged(qp, request, buffer);
  }
}

void CheckBufferUnchanged(const Qp& qp, SendRequest& request,
                          const DmaRanges& buffer) {
  uint64_t fingerprint = 0;
  if (!request.has_fingerprint || !Fingerprint(buffer, fingerprint) ||
      fingerprint == request.fingerprint) {
    return;
  }
  request.has_fingerprint = false;
  Finding changed = {
      .kind = FindingKind::kBufferInFlight,
      .message = absl::StrCat(
          "the buffer of a ", kWrOpcodeNames.Name(request.opcode), " of ",
          request.length, " bytes, posted ", qp.core.Describe(request.posted),
          ", changed while it still had to be read by ", qp.Describe()),
      .check = "changed-buffer",
      .operation = kWrOpcodeNames.Name(request.opcode)};
  qp.core.AddStack(changed, "posted at", request.posted,
                   FindingStack::Use::kLines);
  qp.Report(changed);
}

}  // namespace faultline::sim::nic
