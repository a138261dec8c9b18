// The NIC's access to the memory of a process.
#ifndef FAULTLINE_VERBS_SIM_NIC_DMA_H_
#define FAULTLINE_VERBS_SIM_NIC_DMA_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "verbs_sim/objects/cq.h"
#include "verbs_sim/objects/pd.h"
#include "verbs_sim/world/core.h"
#include "verbs_sim/world/origin.h"

namespace faultline::sim::nic {

class NicQp;

// For a finding: the QP that touches memory, and the post that it serves, or
// null for a request of its peer.
struct DmaCause {
  const NicQp& qp;
  const Origin* posted;
};

// False if the memory was freed or unmapped. Reports nothing.
bool TryDmaRead(const DmaRange& from, void* to);

// These cannot fail, since a real NIC holds on to the pages. Freed memory is a
// finding, and reads as zeros.
void DmaRead(absl::Span<const DmaRange> from, void* to, const DmaCause& cause);
// With `cqe`, takes a whole payload and leaves the storing to that.
void DmaWrite(absl::Span<const DmaRange> to, const void* from,
              const DmaCause& cause, CqeData* cqe = nullptr);
// The two lists have as many bytes. Uses them up.
void DmaCopy(absl::Span<DmaRange> to, const DmaCause& writer,
             absl::Span<DmaRange> from, const DmaCause& reader);
// Returns the value that it found.
uint64_t DmaAtomic(const DmaRange& target, ibv_wr_opcode opcode,
                   uint64_t compare_add, uint64_t swap, const DmaCause& cause);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_NIC_DMA_H_
