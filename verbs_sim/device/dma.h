// Memory keys turned into bytes, and the NIC's access to them.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_DMA_H_
#define FAULTLINE_VERBS_SIM_DEVICE_DMA_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "verbs_sim/device/cqe_data.h"
#include "verbs_sim/device/objects.h"
#include "verbs_sim/device/work.h"

namespace faultline::sim::nic {

enum class Denial : uint8_t {
  kNone,
  kUnknownKey,
  kOtherPd,
  kOtherQp,
  kNoRight,
  kOutOfBounds,
};

// "its lkey belongs to another PD", where `key` is "its lkey".
std::string Explain(Denial denial, const char* key);
// The status for a request whose own buffer was denied.
ibv_wc_status LocalStatus(const Profile& profile, Denial denial);

// These set `extent` unless they deny it. No bytes need no key.
Denial ResolveLocal(const Pd& pd, const ibv_sge& entry, bool write,
                    Extent& extent);
Denial ResolveRemote(const Qp& qp, uint32_t rkey, uint64_t address,
                     uint64_t length, unsigned right, Extent& extent);

// For a finding: the QP that touches memory, and the post that it serves, or
// null for a request of its peer.
struct DmaCause {
  const Qp& qp;
  const Origin* posted;
};

// These cannot fail, since a real NIC holds on to the pages. Freed memory is a
// finding, and reads as zeros.
void DmaRead(const Extent& from, void* to, const DmaCause& cause);
void DmaWrite(const Extent& to, const void* from, const DmaCause& cause);
// The extents have the same length.
void DmaCopy(const Extent& to, const DmaCause& writer, const Extent& from,
             const DmaCause& reader);
// Returns the value that it found.
[[gnu::noinline]] uint64_t DmaAtomic(const Extent& target, ibv_wr_opcode opcode,
                                     uint64_t compare_add, uint64_t swap,
                                     const DmaCause& cause);

// Part of a list, from `offset`. They stop at the first entry that is denied.
Denial Gather(const Pd& pd, const SgeList& sges, uint64_t offset, char* to,
              uint64_t length, const DmaCause& cause);
[[gnu::noinline]] Denial Scatter(const Pd& pd, const SgeList& sges,
                                 uint64_t offset, const void* from,
                                 uint64_t length, const DmaCause& cause);
// The same for a whole payload, but leaves the storing to `data`.
[[gnu::noinline]] Denial ScatterToCqe(const Pd& pd, const SgeList& sges,
                                      const void* from, uint64_t length,
                                      const DmaCause& cause, CqeData& data);

// For buffer-in-flight: call the first at the post, and the second when the NIC
// reads the buffer.
void RememberBuffer(const Qp& qp, SendRequest& request);
void CheckBufferUnchanged(const Qp& qp, SendRequest& request);
// The same, given all of the request's entries that are not empty.
void CheckBufferUnchanged(const Qp& qp, SendRequest& request,
                          absl::Span<const Extent> buffer);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_DMA_H_
