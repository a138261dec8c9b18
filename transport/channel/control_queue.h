// A channel's control messages, which wait here for a credit.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CONTROL_QUEUE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CONTROL_QUEUE_H_

#include <cstdint>

#include "transport/channel/channel_state.h"
#include "transport/channel/operations.h"
#include "transport/channel/send_buffers.h"
#include "transport/channel/wire.h"

namespace faultline::internal {

class Sender;

class ControlQueue {
 public:
  // `buffers` are the sender's.
  ControlQueue(ChannelState& shared, Sender& sender, const SendBuffers& buffers)
      : shared_(shared), sender_(sender), buffers_(buffers) {}

  bool empty() const { return waiting_.empty(); }
  void Add(Operation* carrier, WireKind kind, uint64_t tag,
           const Control& control);
  // Sends those that can go, or else the credits that are due.
  void Send(bool may_send_credits);
  // Posts something small and signalled.
  void SendProbe();
  // The oldest, which will then never be sent; null if there is none.
  Operation* Take() { return waiting_.PopFront(); }

 private:
  bool MaySend() const;
  // False if there is no buffer for it.
  bool SendOne(Operation* carrier);

  ChannelState& shared_;
  Sender& sender_;
  const SendBuffers& buffers_;
  OperationList waiting_;
  // The next message is signalled.
  bool probing_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CONTROL_QUEUE_H_
