// Writes or reads that are posted together, with no Operation for each.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_REQUEST_CHAIN_H_
#define FAULTLINE_TRANSPORT_CHANNEL_REQUEST_CHAIN_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <vector>

#include "absl/types/span.h"
#include "transport/channel/operations.h"

namespace faultline::internal {

// Its user sets `opcode`, `wr.rdma` and `piece`.
struct ChainedRequest : ibv_send_wr {
  void CopyTo(Operation& request) const {
    request.opcode = opcode;
    request.send_flags = 0;
    request.wr.rdma = wr.rdma;
    request.piece = piece;
    request.sg_list = &request.piece;
    request.num_sge = 1;
  }

  ibv_sge piece;
};

// A provider copies what it is given, so one serves a whole context.
class RequestChain {
 public:
  // Each points at the next. They are valid until the next call.
  absl::Span<ChainedRequest> First(size_t count) {
    if (requests_.size() < count) [[unlikely]] {
      requests_.resize(count);
      for (ChainedRequest& request : requests_) {
        request.next = &request + 1;
        request.sg_list = &request.piece;
        request.num_sge = 1;
      }
    }
    return {requests_.data(), count};
  }

 private:
  std::vector<ChainedRequest> requests_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_REQUEST_CHAIN_H_
