// An injected message that goes by rendezvous is in no lane while it waits for
// its CTS, so a flush's marker would overtake it. The flush waits here instead.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_FLUSH_BARRIERS_H_
#define FAULTLINE_TRANSPORT_CHANNEL_FLUSH_BARRIERS_H_

#include "absl/status/status.h"
#include "transport/channel/channel_state.h"
#include "transport/channel/operations.h"
#include "transport/memory/list.h"

namespace faultline::internal {

class FlushBarriers {
 public:
  explicit FlushBarriers(ChannelState& shared) : shared_(shared) {}

  // Whether no such message is under way.
  bool empty() const { return order_.empty(); }
  void AddSend(Operation* send);
  // `barrier` gets its result when all the messages before it have.
  void AddBarrier(Operation* barrier);
  // `send` has ended with `status`.
  void Release(Operation* send, const absl::Status& status);

 private:
  ChannelState& shared_;
  // The messages and the barriers behind them, oldest first.
  List<Operation, &Operation::peer_links> order_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_FLUSH_BARRIERS_H_
