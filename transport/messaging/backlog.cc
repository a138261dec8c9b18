#include "transport/messaging/backlog.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/channel/channel.h"

namespace faultline::internal {
namespace {

constexpr size_t kBytesPerMessage = 128;
// An id is a generation above an index.
constexpr uint64_t kNextMessageId = uint64_t{1} << 32;
constexpr size_t kMostSlackBytes = size_t{4} << 20;
// Beyond so many peers, the drops of the oldest lose their source.
constexpr size_t kMostPeersWithDrops = 64;

}  // namespace

size_t Backlog::CostOf(const Unexpected& message) {
  return kBytesPerMessage + message.payload.size();
}

Unexpected* Backlog::New(Peer& source, Flow flow, absl::string_view payload) {
  Unexpected* message = free_.PopFront();
  if (message == nullptr) {
    message = all_.emplace_back(std::make_unique<Unexpected>()).get();
    message->id = kNextMessageId + all_.size() - 1;
  }
  message->flow = flow;
  message->form = Unexpected::Form::kWhole;
  message->rts_id = 0;
  message->order = ++last_order_;
  message->peer = source.shared_from_this();
  message->connection = source.connections;
  SetPayload(*message, payload);
  return message;
}

// Without a limit on the slack, small messages in what large ones have left
// would hold far more than they are counted for.
void Backlog::SetPayload(Unexpected& message, absl::string_view payload) {
  std::vector<char>& bytes = message.payload;
  slack_bytes_ -= bytes.capacity() - bytes.size();
  bytes.assign(payload.begin(), payload.end());
  if (slack_bytes_ + bytes.capacity() - bytes.size() > kMostSlackBytes) {
    std::vector<char>(bytes).swap(bytes);
  }
  slack_bytes_ += bytes.capacity() - bytes.size();
}

void Backlog::Free(Unexpected* message) {
  assert(message->peer != nullptr);
  message->id += kNextMessageId;
  message->claimed = false;
  message->peer.reset();
  SetPayload(*message, {});
  free_.PushBack(message);
}

void Backlog::Keep(Unexpected* message, Channel* channel) {
  Peer& peer = *message->peer;
  const Flow flow = message->flow;
  assert(!peer.closed_here);
  matcher_.AddMessage(message);
  peer.unexpected.PushBack(message);
  peer.unexpected_bytes[flow] += CostOf(*message);
  if (peer.ended) [[unlikely]] {
    orphans_.PushBack(message);
    orphaned_bytes_ += CostOf(*message);
    return BoundOrphans();
  }
  if (channel == nullptr) return;
  if (peer.unexpected_bytes[flow] <= core_.options.max_unexpected_bytes) {
    return channel->ReturnCredit(flow);
  }
  channel->WithholdCredit(flow);
  BoundLivePeer(peer, flow, *channel);
}

// A peer with handshake version 1 starts each connection with a whole window.
void Backlog::BoundLivePeer(Peer& peer, Flow flow, const Channel& channel) {
  if (channel.terms().peer.extension.has_value()) return;
  const DataPathOptions& options = core_.options;
  const size_t window =
      channel.window(flow) *
      (kBytesPerMessage + core_.layout.message_buffer_bytes());
  const auto too_much = [&] {
    const size_t kept = peer.unexpected_bytes[flow];
    const size_t beyond = kept - std::min(kept, options.max_unexpected_bytes);
    return beyond - std::min(beyond, window) > options.max_orphaned_bytes;
  };
  for (Unexpected* next = peer.unexpected.front(); too_much();) {
    Unexpected* message = std::exchange(next, peer.unexpected.Next(next));
    if (message->flow == flow) Lose(message, Loss::Kind::kDropped);
  }
}

void Backlog::BoundOrphans() {
  int dropped = 0;
  for (; orphaned_bytes_ > core_.options.max_orphaned_bytes; ++dropped) {
    Lose(orphans_.front(), Loss::Kind::kDropped);
  }
  if (dropped == 0) return;
  core_.hooks.warn(absl::StrCat(
      dropped,
      " messages of endpoints that have ended were dropped: no receive "
      "took them, and max_orphaned_bytes is ",
      core_.options.max_orphaned_bytes));
}

void Backlog::Unlist(Unexpected* message) {
  Peer& peer = *message->peer;
  assert(!message->claimed);
  assert(peer.unexpected_bytes[message->flow] >= CostOf(*message));
  matcher_.RemoveMessage(message);
  peer.unexpected.Remove(message);
  peer.unexpected_bytes[message->flow] -= CostOf(*message);
  if (peer.ended) {
    orphans_.Remove(message);
    orphaned_bytes_ -= CostOf(*message);
  } else if (peer.channel != nullptr &&
             peer.unexpected_bytes[message->flow] <=
                 core_.options.max_unexpected_bytes) {
    peer.channel->ReleaseCredits(message->flow);
  }
}

void Backlog::ReleaseCredits(Peer& peer) const {
  for (const Flow flow : {kSignals, kMessages, kOneSided}) {
    if (peer.unexpected_bytes[flow] <= core_.options.max_unexpected_bytes) {
      peer.channel->ReleaseCredits(flow);
    }
  }
}

Unexpected* Backlog::FindClaimed(MessageId id) const {
  const auto index = static_cast<uint32_t>(id);
  Unexpected* message = index < all_.size() ? all_[index].get() : nullptr;
  return message != nullptr && MessageId{message->id} == id && message->claimed
             ? message
             : nullptr;
}

void Backlog::Lose(Unexpected* message, Loss::Kind kind) {
  const std::shared_ptr<Peer> peer = message->peer;
  peer->losses.Add({.kind = kind,
                    .order = message->order,
                    .tag = message->key.tag,
                    .context = message->key.context});
  Unlist(message);
  Free(message);
  if (kind != Loss::Kind::kDropped ||
      std::ranges::count(dropped_from_, peer) != 0) {
    return;
  }
  dropped_from_.push_back(peer);
  if (dropped_from_.size() <= kMostPeersWithDrops) return;
  if (dropped_from_.front().get() != &anyone_) {
    dropped_from_.push_front(anyone_.shared_from_this());
  }
  anyone_.losses.AddDropped(dropped_from_[1]->losses);
  dropped_from_.erase(dropped_from_.begin() + 1);
}

void Backlog::AddLoss(Peer& peer, Loss loss) {
  loss.order = ++last_order_;
  peer.losses.Add(std::move(loss));
}

std::optional<Backlog::Notice> Backlog::FindLoss(
    Peer* named, const MatchKey& wanted, uint64_t ignore,
    const Unexpected* message) const {
  std::optional<Notice> oldest;
  const auto consider = [&](Peer& peer) {
    if (peer.losses.empty() || peer.closed_here) return;
    const Losses::Query query = {
        .key = wanted,
        .ignore = ignore,
        .order = message != nullptr ? message->order : UINT64_MAX,
        .would_skip = message != nullptr && message->peer.get() == &peer};
    const Loss* loss = peer.losses.Find(query);
    if (loss != nullptr && (!oldest || loss->order < oldest->loss->order)) {
      oldest = {&peer, loss, query};
    }
  };
  if (message != nullptr) consider(*message->peer);
  if (named != nullptr) {
    consider(*named);
    return oldest;
  }
  for (const std::shared_ptr<Peer>& peer : dropped_from_) {
    if (wanted.source == EndpointId{} || wanted.source == peer->id) {
      consider(*peer);
    }
  }
  return oldest;
}

absl::Status Backlog::Tell(const Notice& notice) {
  absl::Status status = notice.peer->losses.Tell(*notice.loss, notice.query);
  // Several peers may have had that list.
  std::erase_if(dropped_from_,
                [](const auto& peer) { return !peer->losses.has_dropped(); });
  return status;
}

void Backlog::LosePayloads(Peer& peer) {
  for (Unexpected* next = peer.unexpected.front(); next != nullptr;) {
    Unexpected* message = std::exchange(next, peer.unexpected.Next(next));
    if (message->form == Unexpected::Form::kRts) {
      Lose(message, Loss::Kind::kLost);
    }
  }
}

void Backlog::Orphan(Peer& peer) {
  assert(!peer.ended);
  peer.ended = true;
  for (Unexpected* message : peer.unexpected) {
    orphans_.PushBack(message);
    orphaned_bytes_ += CostOf(*message);
  }
  BoundOrphans();
}

void Backlog::Forget(Peer& peer) {
  assert(peer.closed_here);
  while (Unexpected* message = peer.unexpected.front()) {
    Unlist(message);
    Free(message);
  }
  std::erase(dropped_from_, peer.shared_from_this());
}

void Backlog::ForgetOrphans() {
  while (Unexpected* message = orphans_.front()) {
    Unlist(message);
    Free(message);
  }
  assert(orphaned_bytes_ == 0);
  dropped_from_.clear();
}

}  // namespace faultline::internal
