#include "transport/messaging/active_messages.h"

#include "absl/strings/str_cat.h"

namespace faultline::internal {

void ActiveMessages::PostToSelf(Peer& self, uint8_t number,
                                absl::string_view payload) {
  Unexpected* message = backlog_.New(self, kMessages, payload);
  message->key.tag = number;
  self.unexpected_bytes[kMessages] += Backlog::CostOf(*message);
  own_.PushBack(message);
}

int ActiveMessages::RunOwnHandlers() {
  auto due = std::exchange(own_, {});
  int count = 0;
  for (; Unexpected* message = due.PopFront(); ++count) {
    Peer& self = *message->peer;
    self.unexpected_bytes[kMessages] -= Backlog::CostOf(*message);
    if (const std::shared_ptr<Handler> handler = handlers_[message->key.tag]) {
      (*handler)(self.id, {message->payload.data(), message->payload.size()});
    }
    backlog_.Free(message);
  }
  return count;
}

void ActiveMessages::SetHandler(uint8_t number, Handler handler) {
  if (handlers_.size() <= number) handlers_.resize(number + 1);
  handlers_[number] =
      handler ? std::make_shared<Handler>(std::move(handler)) : nullptr;
}

void ActiveMessages::OnMessage(Channel& channel, uint64_t number,
                               absl::string_view payload) {
  catch_up_();
  if (core_.closed) return;
  if (!HasHandler(number)) {
    // Not a Reject: the peer's other messages are sound.
    return channel.Fail(absl::DataLossError(absl::StrCat(
                            "the peer sent an active message for the number ",
                            number, ", which has no handler")),
                        FaultSide::kPeer);
  }
  channel.ReturnCredit(kMessages);
  channel.counters().bytes_received.Add(static_cast<int64_t>(payload.size()));
  const std::shared_ptr<Handler> handler = handlers_[number];
  (*handler)(channel.peer().id, payload);
}

}  // namespace faultline::internal
