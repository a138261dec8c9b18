#include "transport/messaging/matcher.h"

namespace faultline::internal {
namespace {

bool Fits(const MatchKey& wanted, uint64_t ignore, const MatchKey& message) {
  return ((wanted.tag ^ message.tag) & ~ignore) == 0 &&
         wanted.context == message.context &&
         (wanted.source == EndpointId{} || wanted.source == message.source);
}

}  // namespace

void Matcher::RemoveReceive(Operation* receive) {
  if (receive->ignore != 0) return masked_.Remove(receive);
  if (receive->key.source != EndpointId{}) return named_.Remove(receive);
  any_source_.Remove(receive);
}

Operation* Matcher::FindReceive(const MatchKey& message) const {
  Operation* best = named_.First(message);
  Operation* any = any_source_.First(message);
  if (best == nullptr || (any != nullptr && any->order < best->order)) {
    best = any;
  }
  for (Operation* receive : masked_) {
    if (best != nullptr && receive->order >= best->order) break;
    if (Fits(receive->key, receive->ignore, message)) return receive;
  }
  return best;
}

Operation* Matcher::TakeOldest(uint64_t tag, EndpointId source,
                               uint32_t context) {
  Operation* receive = FindReceive({tag, source, context});
  if (receive != nullptr) RemoveReceive(receive);
  return receive;
}

void Matcher::AddMessage(Unexpected* message) {
  messages_.PushBack(message);
  by_tag_.MakeRoom();
  by_source_.MakeRoom();
  by_tag_.Add(message);
  by_source_.Add(message);
}

void Matcher::RemoveMessage(Unexpected* message) {
  messages_.Remove(message);
  by_tag_.Remove(message);
  by_source_.Remove(message);
}

Unexpected* Matcher::FindMessage(const MatchKey& wanted,
                                 uint64_t ignore) const {
  if (ignore == 0) {
    return wanted.source == EndpointId{} ? by_tag_.First(wanted)
                                         : by_source_.First(wanted);
  }
  for (Unexpected* message : messages_) {
    if (Fits(wanted, ignore, message->key)) return message;
  }
  return nullptr;
}

}  // namespace faultline::internal
