#include "transport/rails/rails.h"

#include <algorithm>

namespace faultline::internal {

RailSet* Rails::Find(EndpointId id) const {
  const auto entry = sets_.find(id);
  return entry == sets_.end() ? nullptr : entry->second.set.get();
}

RailSet& Rails::SetOf(const std::shared_ptr<Peer>& peer) {
  std::unique_ptr<RailSet>& set = sets_[peer->id].set;
  if (set == nullptr) {
    set = std::make_unique<RailSet>(host_, peer,
                                    [this, id = peer->id] { Wake(id); });
    set->OnChanged();
    Wake(peer->id);
  }
  return *set;
}

void Rails::Wake(EndpointId id) {
  const auto entry = sets_.find(id);
  if (entry != sets_.end() && !std::exchange(entry->second.awake, true))
    awake_.push_back(id);
}

void Rails::WakeAll() {
  for (const auto& [id, entry] : sets_) Wake(id);
}

absl::Status Rails::Start(Peer& peer,
                          absl::StatusOr<std::unique_ptr<Batch>> batch,
                          Callback&& done, const BatchOptions& options) {
  ContextCore& core = host_.core;
  if (!done) return absl::InvalidArgumentError("a batch needs a callback");
  if (!core.options.one_sided || (options.notify && !core.options.two_sided)) {
    return absl::FailedPreconditionError(
        core.options.one_sided ? "two_sided is off in this context"
                               : "one_sided is off in this context");
  }
  if (core.closed || peer.is_self || peer.closed_here || peer.ended ||
      peer.info.state >= EndpointState::kClosing) {
    return core.NotReady(peer);
  }
  if (!batch.ok()) return batch.status();
  ((*batch)->reads ? peer.counters->bytes_received : peer.counters->bytes_sent)
      .Add(static_cast<int64_t>((*batch)->bytes));
  Operation& operation = *core.operations.New();
  core.operations.Accept(
      operation, std::move(done),
      {.timeout = options.timeout, .on_release = options.on_release},
      *peer.counters);
  SetOf(peer.shared_from_this()).batches().Add(*std::move(batch), operation);
  return absl::OkStatus();
}

std::vector<RailInfo> Rails::Describe(EndpointId id) const {
  const RailSet* set = Find(id);
  return set == nullptr ? std::vector<RailInfo>() : set->Describe();
}

void Rails::TimeOut(Operation& batch) {
  Find(batch.peer->id)->batches().TimeOut(batch);
}

bool Rails::CloseLater(Peer& peer, absl::Duration timeout) {
  RailSet* const set = Find(peer.id);
  if (set == nullptr || !set->batches().is_busy() ||
      timeout <= absl::ZeroDuration())
    return false;
  set->Close(host_.core.backend.platform->Now() + timeout);
  Wake(peer.id);
  return true;
}

bool Rails::has_batches() const {
  return std::ranges::any_of(sets_, [](const auto& entry) {
    return entry.second.set->batches().is_busy();
  });
}

void Rails::HoldUpFlush(Peer& peer,
                        absl::FunctionRef<Operation*()> new_marker) {
  const auto hold_up = [&](RailSet* set) {
    if (set == nullptr || !set->batches().is_busy()) return;
    auto marker = std::make_unique<Batch>();
    marker->is_flush = true;
    set->batches().Add(std::move(marker), *new_marker());
  };
  if (peer.id != EndpointId{}) return hold_up(Find(peer.id));
  for (const auto& [id, entry] : sets_) hold_up(entry.set.get());
}

void Rails::OnEndpointChanged(const std::shared_ptr<Peer>& peer) {
  if (RailSet* const set = Find(peer->id)) {
    set->OnChanged();
    Wake(peer->id);
  } else if (peer->info.state == EndpointState::kReady &&
             RailSet::Wanted(host_.manager(), *peer)) {
    SetOf(peer);
  }
}

void Rails::OnRailChanged(EndpointId root, const std::shared_ptr<Peer>& rail) {
  if (RailSet* const set = Find(root)) set->OnRailChanged(rail);
  Wake(root);
}

void Rails::OnPortChanged(const std::string& device, int port, bool up) {
  host_.ports[{device, port}].down = !up;
  host_.report({up ? HealthEvent::Kind::kPortUp : HealthEvent::Kind::kPortDown,
                device, port});
  WakeAll();
}

void Rails::OnControl(Channel& channel, WireKind kind, uint64_t tag) {
  if (kind == WireKind::kFence) return fence_service_.OnRequest(channel, tag);
  if (kind == WireKind::kMark) {
    if (channel.answers_rts())
      channel.sender().controls().Add(host_.core.operations.New(),
                                      WireKind::kMarkSeen, tag, {});
    return;
  }
  const EndpointId id = channel.peer().owner().id;
  RailSet* const set = Find(id);
  if (set == nullptr) return;
  if (kind == WireKind::kFenced) set->batches().fences().OnFenced(tag);
  if (kind == WireKind::kMarkSeen) set->OnMarkSeen(channel, tag);
  Wake(id);
}

void Rails::Expire(absl::Time now) {
  for (const auto& [deadline, id] : deadlines_) {
    if (deadline > now) break;
    Wake(id);
  }
}

void Rails::Advance() {
  awake_.swap(advancing_);
  for (const EndpointId id : advancing_) {
    Entry& entry = sets_.at(id);
    entry.awake = false;
    absl::Time deadline = entry.set->Advance();
    const bool is_done = !entry.awake && entry.set->is_done();
    if (is_done) deadline = absl::InfiniteFuture();
    if (deadline != entry.deadline) {
      deadlines_.erase({std::exchange(entry.deadline, deadline), id});
      if (deadline != absl::InfiniteFuture()) deadlines_.emplace(deadline, id);
    }
    if (is_done) sets_.erase(id);
  }
  advancing_.clear();
}

}  // namespace faultline::internal
