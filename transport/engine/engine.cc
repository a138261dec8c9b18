// An engine's devices and endpoints, as the connection manager reports them.
#include "transport/engine/engine.h"

#include <cassert>
#include <utility>

namespace faultline::internal {
namespace {

// The manager counts up from 1.
constexpr EndpointId kSelfId{UINT64_MAX};

}  // namespace

Engine::Engine(const Backend& backend, const DataPathOptions& data)
    : handle_(std::make_shared<Engine*>(this)),
      waiter_(*backend.platform),
      core_(backend, data,
            {.defer =
                 [this](std::function<void()> function) {
                   Defer(std::move(function));
                 },
             .warn =
                 [this](absl::string_view message) {
                   manager_->WarnSparingly(message);
                 }}),
      anyone_(NewPeer(EndpointId{}, std::make_shared<EndpointCounters>())),
      self_(NewPeer(kSelfId, std::make_shared<EndpointCounters>())),
      mailbox_(core_, *anyone_, [this] {
        RunDeferred();
        core_.operations.RunReady();
      }) {
  core_.inbox = &mailbox_;
  self_->is_self = true;
  self_->info.state = EndpointState::kReady;
  self_->info.peer_address = "self";
}

// Endpoints may outlive it.
Engine::~Engine() {
  *handle_ = nullptr;
  for (Channel* channel = core_.channels.front(); channel != nullptr;
       channel = core_.channels.Next(channel)) {
    channel->peer().sending = nullptr;
  }
}

absl::Status Engine::InheritedError() {
  return absl::FailedPreconditionError(
      "the context was opened before a fork; open another in the child");
}

absl::Status Engine::Open(const NetworkOptions& network,
                          const ConnectionOptions& connections,
                          const Hooks& hooks) {
  if (absl::Status status = waiter_.Open(); !status.ok()) return status;
  auto manager = ConnectionManager::Open(core_.backend, network, connections,
                                         hooks, *this);
  if (!manager.ok()) return manager.status();
  manager_ = *std::move(manager);
  absl::Status status = waiter_.Watch(manager_->fd());
  if (!status.ok()) ConnectionManager::RollBack(std::move(manager_));
  return status;
}

absl::Status Engine::Close(absl::Duration timeout) {
  if (absl::Status status = MayBlock(); !status.ok()) return status;
  closed_ = false;
  manager().Shutdown(timeout / 2);
  RunUntil([this] { return manager_->IsShutDown(); }, timeout).IgnoreError();
  GiveLastResults();
  closed_ = true;
  assert(!manager_->IsShutDown() ||
         (core_.operations.AllAreFree() && core_.lanes.empty()));
  return manager_->Leftovers();
}

// From here on no call is accepted, so callbacks cannot keep this going.
void Engine::GiveLastResults() {
  const absl::Status cause = absl::CancelledError("the context was closed");
  core_.closed = true;
  waiter_.RefusePosts();
  manager().ConcludeConnections();
  for (Channel* channel = core_.channels.front(); channel != nullptr;
       channel = core_.channels.Next(channel)) {
    mailbox_.CloseTo(channel->peer());
  }
  self_->info.state = EndpointState::kClosed;
  for (Peer* peer : {anyone_.get(), self_.get()}) {
    mailbox_.CloseTo(*peer);
    mailbox_.OnEnded(*peer, cause);
  }
  mailbox_.Close(cause);

  const auto run_down = [this] {
    do {
      // Results wait no longer for buffers.
      core_.operations.Expire(absl::InfiniteFuture(),
                              [this](Operation& late) { TimeOut(late); });
      Progress();
    } while (core_.operations.has_ready() || !deferred_.empty() ||
             !core_.awake.empty() || mailbox_.has_own_active() ||
             waiter_.has_posted() ||
             manager_->next_deadline() == absl::InfinitePast());
  };
  run_down();
  mailbox_.Close(cause);
  core_.memory.Close();
  run_down();
}

absl::Status Engine::DeviceUp(Device& device) {
  auto queues = DeviceQueues::Create(core_.backend, core_.memory, device,
                                     core_.options, core_.layout);
  if (!queues.ok()) return queues.status();
  absl::Status status = waiter_.Watch((*queues)->channel_fd());
  if (!status.ok()) return status;
  const size_t index = device.index();
  if (devices_.size() <= index) devices_.resize(index + 1);
  devices_[index] = {*std::move(queues), /*watched=*/true};
  core_.memory.DeviceUp(device);
  return absl::OkStatus();
}

void Engine::DeviceDown(Device& device, const absl::Status& /*cause*/) {
  const OpenDevice open = std::exchange(devices_[device.index()], {});
  if (open.watched) waiter_.Unwatch(open.queues->channel_fd());
  open.queues->Close();
  core_.memory.DeviceDown(device);
  ListPolled();
}

void Engine::ListPolled() {
  polled_.clear();
  for (const OpenDevice& open : devices_) {
    if (open.queues == nullptr) continue;
    for (const auto& queue : open.queues->cqs()) {
      polled_.push_back({queue.get(), open.queues.get()});
    }
  }
}

absl::StatusOr<Admission> Engine::Admit(Link& link,
                                        const PeerIntroduction& peer) {
  std::shared_ptr<Peer> own = PeerOf(link.endpoint(), link.counters());
  if (peer.origin.has_value()) {
    mailbox_.predecessors().Succeed(*own, *peer.origin, peer.reconnecting);
  }
  absl::StatusOr<Admission> admission = Channel::Admit(
      core_, link, std::move(own), devices_[link.device().index()].queues,
      core_.layout.With(peer));
  ListPolled();
  return admission;
}

std::shared_ptr<Peer> Engine::NewPeer(
    EndpointId id, std::shared_ptr<EndpointCounters> counters) {
  auto peer = std::make_shared<Peer>();
  peer->engine = handle_;
  peer->id = id;
  peer->counters = counters != nullptr ? std::move(counters)
                                       : std::make_shared<EndpointCounters>();
  return peer;
}

std::shared_ptr<Peer> Engine::Find(EndpointId id) const {
  if (id == kSelfId) return self_;
  const auto entry = peers_.find(id);
  return entry != peers_.end() ? entry->second : nullptr;
}

std::shared_ptr<Peer> Engine::PeerOf(
    EndpointId id, std::shared_ptr<EndpointCounters> counters) {
  if (std::shared_ptr<Peer> known = Find(id)) return known;
  if (unannounced_.size() >= prune_unannounced_at_) {
    absl::erase_if(unannounced_,
                   [](const auto& entry) { return entry.second.expired(); });
    prune_unannounced_at_ = 2 * unannounced_.size() + 16;
  }
  std::weak_ptr<Peer>& slot = unannounced_[id];
  std::shared_ptr<Peer> peer = slot.lock();
  if (peer == nullptr) slot = peer = NewPeer(id, std::move(counters));
  return peer;
}

std::shared_ptr<Peer> Engine::Adopt(EndpointId id, absl::string_view address) {
  std::shared_ptr<Peer> peer = NewPeer(id, manager_->counters(id));
  peer->info.peer_address = std::string(address);
  return peers_[id] = peer;
}

void Engine::EndpointChanged(EndpointId id, const EndpointInfo& info) {
  const std::shared_ptr<Peer> peer = PeerOf(id, manager_->counters(id));
  unannounced_.erase(id);
  peer->info = info;
  if (info.state == EndpointState::kClosed ||
      info.state == EndpointState::kFailed) {
    peers_.erase(id);
    mailbox_.OnEnded(*peer, info.status.ok() ? absl::CancelledError(
                                                   "the endpoint was closed")
                                             : info.status);
    core_.AnswerClosers(*peer);
  } else {
    peers_[id] = peer;
  }
  Defer([this, peer, info] {
    // A watcher may add and remove watchers.
    for (auto next = watchers_.begin(); next != watchers_.end();) {
      const auto [watch, watcher] = *next;
      (*watcher)(peer, info);
      next = watchers_.upper_bound(watch);
    }
  });
}

void Engine::CloseEndpoint(Peer& peer, std::optional<absl::Duration> timeout,
                           std::function<void(const absl::Status&)> done) {
  if (peer.is_self) {
    // No NIC has a part in it.
    if (done) Defer([done = std::move(done)] { done(absl::OkStatus()); });
    return;
  }
  peer.sending = nullptr;
  mailbox_.CloseTo(peer);
  if (!peer.ended)
    manager().Close(peer.id, timeout, /*for_good=*/done != nullptr);
  if (!done) return;
  peer.closers.push_back({std::move(done)});
  core_.AnswerClosers(*peer.shared_from_this());
}

uint64_t Engine::Watch(Watcher watcher) {
  watchers_[++last_watch_] = std::make_shared<Watcher>(std::move(watcher));
  return last_watch_;
}

void Engine::WatchAccepts(Watcher watcher) {
  Unwatch(accept_watch_);
  accept_watch_ = Watch(std::move(watcher));
}

void Engine::Defer(std::function<void()> function) {
  if (closed_ && !in_progress_) return function();
  deferred_.push_back(std::move(function));
}

}  // namespace faultline::internal
