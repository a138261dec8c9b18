// How a mailbox keeps what came before its receive, within bounds.
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/messaging/mailbox.h"

namespace faultline::internal {
namespace {

constexpr size_t kBytesPerMessage = 128;
// An id is a generation above an index.
constexpr uint64_t kNextMessageId = uint64_t{1} << 32;

size_t CostOf(const Unexpected& message) {
  return kBytesPerMessage + message.payload.size();
}

}  // namespace

Unexpected* Mailbox::NewMessage(Peer& source, Flow flow,
                                absl::string_view payload) {
  Unexpected* message = free_messages_.PopFront();
  if (message == nullptr) {
    message = all_messages_.emplace_back(std::make_unique<Unexpected>()).get();
    message->id = kNextMessageId + all_messages_.size() - 1;
  }
  message->flow = flow;
  message->is_offer = false;
  message->offer_id = 0;
  message->peer = source.shared_from_this();
  message->connection = source.connections;
  message->payload.assign(payload.begin(), payload.end());
  return message;
}

void Mailbox::FreeMessage(Unexpected* message) {
  message->id += kNextMessageId;
  message->claimed = false;
  message->peer.reset();
  // Only a message from self() can be so large.
  if (message->payload.capacity() > core_.layout.message_buffer_bytes()) {
    std::vector<char>().swap(message->payload);
  }
  free_messages_.PushBack(message);
}

void Mailbox::Keep(Unexpected* message, Channel* channel) {
  Peer& peer = *message->peer;
  const Flow flow = message->flow;
  matcher_.AddMessage(message);
  peer.unexpected.PushBack(message);
  peer.unexpected_bytes[flow] += CostOf(*message);
  if (channel == nullptr) return;
  if (peer.unexpected_bytes[flow] > core_.options.max_unexpected_bytes) {
    channel->WithholdCredit(flow);
  } else {
    channel->ReturnCredit(flow);
  }
}

void Mailbox::Unlist(Unexpected* message) {
  Peer& peer = *message->peer;
  const Flow flow = message->flow;
  matcher_.RemoveMessage(message);
  if (peer.ended) {
    orphans_.Remove(message);
    orphaned_bytes_ -= CostOf(*message);
    return;
  }
  peer.unexpected.Remove(message);
  peer.unexpected_bytes[flow] -= CostOf(*message);
  if (peer.channel != nullptr &&
      peer.unexpected_bytes[flow] <= core_.options.max_unexpected_bytes) {
    peer.channel->ReleaseCredits(flow);
  }
}

void Mailbox::Drop(Unexpected* message) {
  Unlist(message);
  FreeMessage(message);
}

std::optional<Envelope> Mailbox::Probe(const MatchKey& wanted, uint64_t ignore,
                                       bool claim) {
  Unexpected* message = matcher_.FindMessage(wanted, ignore);
  if (message == nullptr) return std::nullopt;
  Envelope envelope = {message->key.source, message->key.tag, message->length};
  if (claim) {
    Unlist(message);
    message->claimed = true;
    envelope.id = MessageId{message->id};
  }
  return envelope;
}

bool Mailbox::HasRoomFor(const Peer& self, const MatchKey* key) const {
  return self.unexpected_bytes[kMessages] <=
             core_.options.max_unexpected_bytes ||
         (key != nullptr && matcher_.FindReceive(*key) != nullptr);
}

void Mailbox::PostActiveToSelf(Peer& self, uint8_t number,
                               absl::string_view payload) {
  Unexpected* message = NewMessage(self, kMessages, payload);
  message->key.tag = number;
  self.unexpected_bytes[kMessages] += CostOf(*message);
  own_active_.PushBack(message);
}

int Mailbox::RunOwnHandlers() {
  auto due = std::exchange(own_active_, {});
  int count = 0;
  for (; Unexpected* message = due.PopFront(); ++count) {
    Peer& self = *message->peer;
    self.unexpected_bytes[kMessages] -= CostOf(*message);
    if (const std::shared_ptr<Handler> handler = handlers_[message->key.tag]) {
      (*handler)(self.id, {message->payload.data(), message->payload.size()});
    }
    FreeMessage(message);
  }
  return count;
}

void Mailbox::Forget(Peer& peer) {
  while (!peer.unexpected.empty()) Drop(peer.unexpected.front());
}

void Mailbox::OnStopped(Peer& peer, const absl::Status& cause) {
  FailReceives(peer, cause);
  Unexpected* next = peer.unexpected.front();
  while (next != nullptr) {
    Unexpected* message = std::exchange(next, peer.unexpected.Next(next));
    if (message->is_offer) Drop(message);
  }
}

void Mailbox::OnEnded(Peer& peer, const absl::Status& cause) {
  FailReceives(peer, cause);
  if (peer.closed_here) Forget(peer);
  peer.ended = true;
  while (Unexpected* message = peer.unexpected.PopFront()) {
    if (peer.is_self && message->offer_id != 0) {
      Operation* send = core_.operations.Find(message->offer_id);
      if (send != nullptr && send->stage == Operation::Stage::kOffered) {
        core_.operations.Conclude(send, cause, Outcome::kUnknown);
      }
    }
    orphans_.PushBack(message);
    orphaned_bytes_ += CostOf(*message);
  }
  int lost = 0;
  for (; orphaned_bytes_ > core_.options.max_orphaned_bytes; ++lost) {
    Drop(orphans_.front());
  }
  if (lost == 0) return;
  hooks_.warn(absl::StrCat(
      lost,
      " messages of endpoints that have ended were dropped: no receive "
      "took them, and max_orphaned_bytes is ",
      core_.options.max_orphaned_bytes));
}

}  // namespace faultline::internal
