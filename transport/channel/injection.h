// What a small operation with no callback needs in place of an Operation.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_INJECTION_H_
#define FAULTLINE_TRANSPORT_CHANNEL_INJECTION_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "transport/channel/operations.h"
#include "transport/channel/wire.h"
#include "transport/operation.h"

namespace faultline::internal {

// A request for injections of one kind, which a context sets up once.
struct InlineRequest : ibv_send_wr {
  explicit InlineRequest(ibv_wr_opcode kind) : ibv_send_wr{} {
    sg_list = &piece;
    num_sge = 1;
    opcode = kind;
    send_flags = IBV_SEND_INLINE;
  }
  InlineRequest(const InlineRequest&) = delete;
  InlineRequest& operator=(const InlineRequest&) = delete;

  ibv_sge piece = {};
};

struct InlineMessage : InlineRequest {
  InlineMessage() : InlineRequest(IBV_WR_SEND) {
    piece.addr = reinterpret_cast<uintptr_t>(&header);
  }

  Header header = {};
  // A trailer is always written, whether or not it is sent.
  char payload[kInlineBytes - sizeof(Header) + sizeof(Trailer)] = {};
};

// Whether an operation is posted at once, and needs no extras.
inline bool ArePlain(const OperationOptions& options) {
  return &options == &kDefaultOptions ||
         !(options.more || options.synchronous || options.timeout ||
           options.on_release);
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_INJECTION_H_
