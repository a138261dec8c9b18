#include "transport/messaging/delivery.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "transport/channel/core.h"
#include "transport/memory/copy.h"

namespace faultline::internal {
namespace {

void DeliverWhatFits(Operations& operations, Operation* receive,
                     const char* payload) {
  receive->size = std::min(receive->size, receive->result.length);
  if (MemoryRegistry::IsDeviceMemory(receive->registration) &&
      receive->size > 0) {
    return operations.Conclude(
        receive,
        absl::UnimplementedError(
            "a message from self() cannot go into GPU memory"),
        Outcome::kFailed);
  }
  receive->counters->bytes_received.Add(static_cast<int64_t>(receive->size));
  Copy(receive->data, payload, receive->size);
  operations.ConcludeReceive(receive);
}

void DeliverPayload(Operations& operations, Operation* receive,
                    const char* payload, size_t length) {
  if (length > receive->size ||
      MemoryRegistry::IsDeviceMemory(receive->registration)) [[unlikely]] {
    return DeliverWhatFits(operations, receive, payload);
  }
  char* data = receive->data;
  receive->counters->bytes_received.Add(static_cast<int64_t>(length));
  // Its callback runs later.
  operations.Report(receive);
  Copy(data, payload, length);
}

void Acknowledge(Operations& operations, Peer& source, const Arrival& arrival) {
  if (arrival.channel != nullptr) {
    arrival.channel->rendezvous().Acknowledge(arrival.rts_id);
  } else if (source.is_self) {
    Operation* send = operations.Find(arrival.rts_id);
    if (send != nullptr && send->stage == Operation::Stage::kAwaitingCts) {
      operations.Succeed(send);
    }
  }
}

void DeliverRts(Operations& operations, Operation* receive, Peer& source,
                const Arrival& arrival) {
  receive->stage = Operation::Stage::kOther;
  receive->size = std::min(receive->size, arrival.length);
  Channel* channel = arrival.channel;
  if (channel == nullptr || !channel->answers_rts()) {
    return operations.Conclude(receive, LossStatus(Loss::Kind::kLost),
                               Outcome::kFailed);
  }
  assert(&channel->peer() == &source);
  if (receive->size == 0) {
    Acknowledge(operations, source, arrival);
    return operations.ConcludeReceive(receive);
  }
  receive->rts_id = arrival.rts_id;
  absl::Status status = channel->rendezvous().Receive(receive);
  if (status.ok()) return;
  // Nothing else would tell the sender that it will get no CTS.
  channel->Fail(status, FaultSide::kLocal);
  operations.Conclude(receive, std::move(status), Outcome::kFailed);
}

}  // namespace

void Deliver(Operations& operations, Operation* receive, Peer& source,
             const Arrival& arrival) {
  NoteMatch(receive, source, arrival.tag, arrival.length);
  if (arrival.payload == nullptr)
    return DeliverRts(operations, receive, source, arrival);
  if (arrival.rts_id != 0) Acknowledge(operations, source, arrival);
  DeliverPayload(operations, receive, arrival.payload, arrival.length);
}

void DeliverCookie(Operations& operations, Operation* receive, Peer& source,
                   Channel* channel, uint32_t cookie) {
  assert(receive->key.source == source.id);
  receive->result.source = source.id;
  if (cookie == receive->cookie) return operations.Succeed(receive);
  absl::Status status = absl::DataLossError(absl::StrCat(
      "the cookie ", cookie, " came where ", receive->cookie, " was expected"));
  if (channel != nullptr) channel->Fail(status, FaultSide::kPeer);
  operations.Conclude(receive, std::move(status), Outcome::kFailed);
}

}  // namespace faultline::internal
