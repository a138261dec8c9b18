#include "transport/messaging/matcher.h"

namespace faultline::internal {

void Matcher::RemoveReceive(Operation* receive) {
  if (receive->ignore != 0) return masked_.Remove(receive);
  if (receive->key.source != EndpointId{}) return named_.Remove(receive);
  any_source_.Remove(receive);
}

Operation* Matcher::FindReceive(const MatchKey& message) const {
  Operation* oldest = masked_.empty() ? nullptr : masked_.Find(message);
  for (Operation* exact : {named_.First(message), any_source_.First(message)}) {
    if (exact != nullptr && (oldest == nullptr || exact->order < oldest->order))
      oldest = exact;
  }
  return oldest;
}

Operation* Matcher::TakeReceive(const MatchKey& message) {
  Operation* receive = FindReceive(message);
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
