#include "transport/engine/engine.h"

#include <poll.h>

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

// The manager counts up from 1.
constexpr EndpointId kSelfId{UINT64_MAX};
// A loop that always finds completions reads the clock once in so many calls.
constexpr int kCallsPerHousekeeping = 64;
// A loop that never waits looks at sockets and events, a system call, so often.
constexpr absl::Duration kControlPollInterval = absl::Milliseconds(1);
// For how long to sleep when a CQ cannot be armed.
constexpr absl::Duration kUnarmedPollInterval = absl::Milliseconds(20);

// A watcher may add and remove watchers.
template <typename Watchers, typename... Arguments>
void TellEach(const Watchers& watchers, const Arguments&... arguments) {
  for (auto next = watchers.begin(); next != watchers.end();) {
    const auto [watch, watcher] = *next;
    (*watcher)(arguments...);
    next = watchers.upper_bound(watch);
  }
}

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
      anyone_(NewPeer(EndpointId{}, nullptr)),
      self_(NewPeer(kSelfId, nullptr)),
      mailbox_(core_, *anyone_,
               [this] {
                 RunDeferred();
                 core_.operations.RunReady();
               }),
      poller_(core_, waiter_),
      rails_({{core_, mailbox_, std::bind_front(&Engine::WhenRoom, this)},
              [this]() -> ConnectionManager& { return manager(); },
              std::bind_front(&Engine::ReportHealth, this)}),
      room_waiters_(core_, mailbox_) {
  core_.rails = &rails_;
  core_.inbox = &mailbox_;
  self_->is_self = true;
  self_->info.state = EndpointState::kReady;
  self_->info.peer_address = "self";
}

// Endpoints may outlive it.
Engine::~Engine() {
  *handle_ = nullptr;
  for (Channel* channel : core_.channels) {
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
  poller_.set_manager(manager_.get());
  absl::Status status = waiter_.Watch(manager_->fd());
  if (!status.ok()) ConnectionManager::RollBack(std::move(manager_));
  return status;
}

absl::Status Engine::Close(absl::Duration timeout) {
  if (absl::Status status = MayBlock(); !status.ok()) return status;
  closed_ = false;
  absl::Duration spent;
  if (rails_.has_batches()) {
    const absl::Time start = core_.backend.platform->Now();
    RunUntil([this] { return !rails_.has_batches(); }, timeout / 4)
        .IgnoreError();
    spent = std::min(core_.backend.platform->Now() - start, timeout / 4);
  }
  manager().Shutdown(timeout / 2 - spent);
  RunUntil([this] { return manager_->IsShutDown(); }, timeout - spent)
      .IgnoreError();
  GiveLastResults();
  closed_ = true;
  assert(!manager_->IsShutDown() ||
         (core_.operations.AllAreFree() && core_.lanes.empty()));
  return manager_->Leftovers();
}

// From here on no call is accepted, so callbacks cannot keep this going.
void Engine::GiveLastResults() {
  assert(!in_progress_);
  const absl::Status cause = absl::CancelledError("the context was closed");
  core_.closed = true;
  timers_.CancelAll();
  rails_.WakeAll();
  waiter_.RefusePosts();
  manager().ConcludeConnections();
  for (Channel* channel : core_.channels) {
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
             !core_.awake.empty() || mailbox_.active().has_own() ||
             waiter_.has_posted() || rails_.has_work() ||
             !room_waiters_.empty() ||
             manager_->next_deadline() == absl::InfinitePast());
  };
  run_down();
  mailbox_.Close(cause);
  core_.memory.Close();
  run_down();
}

absl::Status Engine::DeviceUp(Device& device) {
  absl::Status status = poller_.DeviceUp(device);
  if (status.ok()) core_.memory.DeviceUp(device);
  return status;
}

void Engine::DeviceDown(Device& device, const absl::Status& /*cause*/) {
  poller_.DeviceDown(device);
  core_.memory.DeviceDown(device);
}

absl::StatusOr<Admission> Engine::Admit(Link& link,
                                        const PeerIntroduction& peer) {
  std::shared_ptr<Peer> own = PeerOf(link.endpoint(), link.counters());
  if (peer.rail_of != EndpointId{}) {
    own->root = Find(peer.rail_of);
    if (own->root == nullptr)
      return absl::FailedPreconditionError("the rail's endpoint has ended");
  } else if (peer.origin.has_value()) {
    mailbox_.predecessors().Succeed(*own, *peer.origin, peer.reconnecting);
  }
  absl::StatusOr<Admission> admission =
      Channel::Admit(core_, link, std::move(own), poller_.queues(link.device()),
                     core_.layout.With(peer));
  poller_.ListCqs();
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
  rails_.OnEndpointChanged(peer);
  Defer([this, peer, info] { TellEach(watchers_, peer, info); });
}

void Engine::RailChanged(EndpointId root, EndpointId id,
                         const EndpointInfo& info) {
  const std::shared_ptr<Peer> rail = PeerOf(id, manager_->counters(id));
  rail->info = info;
  if (info.state >= EndpointState::kClosed) {
    unannounced_.erase(id);
    mailbox_.CloseTo(*rail);
    mailbox_.OnEnded(*rail, absl::CancelledError("the rail was closed"));
  }
  rails_.OnRailChanged(root, rail);
}

uint64_t Engine::WatchHealth(HealthWatcher watcher) {
  ++last_watch_;
  if (watcher)
    health_watchers_[last_watch_] =
        std::make_shared<HealthWatcher>(std::move(watcher));
  return last_watch_;
}

void Engine::ReportHealth(HealthEvent event) {
  Defer(
      [this, event = std::move(event)] { TellEach(health_watchers_, event); });
}

void Engine::WhenRoom(std::shared_ptr<Peer> peer,
                      std::function<void()> function) {
  if (core_.closed) return Defer(std::move(function));
  room_waiters_.Add(std::move(peer), std::move(function));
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
  if (!peer.ended) {
    if (done) manager().RefuseReconnects(peer.id);
    if (!rails_.CloseLater(peer,
                           timeout.value_or(manager_->options().close_timeout)))
      manager().Close(peer.id, timeout);
  }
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

// Whether DoHousekeeping may have anything to do.
inline bool Engine::NeedsHousekeeping(absl::Time now) const {
  return core_.manager_has_news || core_.blocked || now >= next_control_poll_ ||
         now >= next_stall_check_ || now >= manager_->next_deadline() ||
         core_.operations.IsDue(now) || rails_.IsDue(now) || timers_.IsDue(now);
}

int Engine::Progress() {
  if (in_progress_ || inherited()) [[unlikely]] {
    return 0;
  }
  in_progress_ = true;
  int handled = poller_.Poll();
  if (!core_.awake.empty()) ServiceChannels();
  if (handled == 0 || --calls_until_housekeeping_ == 0 ||
      core_.manager_has_news) {
    calls_until_housekeeping_ = kCallsPerHousekeeping;
    const absl::Time now = core_.backend.platform->Now();
    if (NeedsHousekeeping(now)) [[unlikely]] {
      handled += DoHousekeeping(now);
    }
  }
  if (!deferred_.empty()) handled += RunDeferred();
  if (core_.operations.has_ready()) handled += core_.operations.RunReady();
  ActiveMessages& active = mailbox_.active();
  if (active.has_own()) handled += active.RunOwnHandlers();
  if (waiter_.has_posted()) handled += waiter_.RunPosted();
  if (rails_.has_work() || !room_waiters_.empty()) [[unlikely]] {
    handled += ServeWaiters();
  }
  if (!core_.awake.empty()) ServiceChannels();
  in_progress_ = false;
  return handled;
}

int Engine::ServeWaiters() {
  int handled = room_waiters_.RunDue();
  if (!rails_.has_work()) return handled;
  rails_.Advance();
  if (core_.operations.has_ready()) handled += core_.operations.RunReady();
  return handled;
}

void Engine::ServiceChannels() {
  auto due = std::exchange(core_.awake, {});
  while (Channel* channel = due.PopFront()) {
    if (channel->collects()) [[unlikely]] {
      poller_.DrainCqsOf(*channel);
    }
    channel->Service();
  }
}

int Engine::RunDeferred() {
  const std::vector<std::function<void()>> due = std::exchange(deferred_, {});
  for (const std::function<void()>& function : due) function();
  return static_cast<int>(due.size());
}

int Engine::DoHousekeeping(absl::Time now) {
  if (core_.operations.IsDue(now)) {
    core_.operations.Expire(now, [this](Operation& late) { TimeOut(late); });
  }
  if (now >= next_stall_check_) CheckForStalls(now);
  if (core_.blocked) RetryBlocked(now);
  if (core_.manager_has_news || now >= next_control_poll_ ||
      now >= manager_->next_deadline()) {
    core_.manager_has_news = false;
    next_control_poll_ = now + kControlPollInterval;
    manager_->Poll();
  }
  if (rails_.IsDue(now)) rails_.Expire(now);
  return timers_.RunDue(now);
}

void Engine::TimeOut(Operation& operation) {
  absl::Status cause =
      absl::DeadlineExceededError("an operation's timeout passed");
  if (operation.stage == Operation::Stage::kBatch) {
    rails_.TimeOut(operation);
  } else if (operation.channel != nullptr) {
    operation.channel->Fail(std::move(cause), FaultSide::kPeer);
  } else if (!mailbox_.Withdraw(&operation, cause)) {
    // A synchronous send to self(), whose message stays.
    core_.operations.Conclude(&operation, std::move(cause), Outcome::kUnknown);
  }
}

void Engine::RetryBlocked(absl::Time now) {
  if (now >= retry_at_) {
    retry_at_ = absl::InfiniteFuture();
    core_.blocked = false;
    poller_.ReplenishSrqs();
    for (Channel* channel : core_.channels) {
      if (channel->blocked()) channel->Wake();
    }
    ServiceChannels();
  }
  if (!core_.blocked) {
    retry_pause_.Reset();
  } else if (retry_at_ == absl::InfiniteFuture()) {
    retry_at_ = now + retry_pause_.Next();
  }
}

void Engine::CheckForStalls(absl::Time now) {
  next_stall_check_ = now + core_.options.stall_timeout / kStallChecks;
  if (core_.channels.empty()) return;
  poller_.DrainAll();
  for (Channel* channel : core_.channels) {
    channel->CheckForStalls();
  }
}

bool Engine::HasWork() const {
  return !core_.awake.empty() || core_.manager_has_news || poller_.has_work() ||
         core_.operations.has_ready() || !deferred_.empty() ||
         mailbox_.active().has_own() || rails_.has_work() ||
         room_waiters_.has_due() ||
         (core_.blocked && retry_at_ == absl::InfiniteFuture());
}

bool Engine::PrepareToWait() {
  if (in_progress_ || inherited() || HasWork()) return false;
  // Whatever wakes the caller may be the manager's.
  next_control_poll_ = absl::InfinitePast();
  absl::Time deadline = std::min(
      {core_.operations.next_deadline(), retry_at_, manager_->next_deadline(),
       rails_.next_deadline(), timers_.next_deadline()});
  if (!core_.channels.empty()) deadline = std::min(deadline, next_stall_check_);
  if (!poller_.Arm()) {
    deadline = std::min(deadline,
                        core_.backend.platform->Now() + kUnarmedPollInterval);
  }
  return poller_.AreCqsEmpty() && waiter_.SleepUntil(deadline);
}

absl::Status Engine::MayBlock() const {
  if (inherited()) return InheritedError();
  if (!in_progress_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a call that blocks was made inside a callback");
}

absl::Status Engine::RunUntil(absl::FunctionRef<bool()> done,
                              absl::Duration timeout) {
  if (absl::Status status = MayBlock(); !status.ok()) return status;
  Platform& platform = *core_.backend.platform;
  const absl::Time deadline = platform.Now() + timeout;
  if (done()) return absl::OkStatus();
  while (true) {
    const bool idle = Progress() == 0;
    if (done()) return absl::OkStatus();
    if (platform.Now() >= deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the wait ran out after ", absl::FormatDuration(timeout)));
    }
    if (!idle || !PrepareToWait()) continue;
    pollfd descriptor = {.fd = waiter_.fd(), .events = POLLIN, .revents = 0};
    platform.Wait({&descriptor, 1}, deadline, "the transport to have work");
  }
}

Completion Engine::Await(absl::FunctionRef<absl::Status(Callback&&)> start,
                         absl::Duration patience) {
  std::optional<Completion> result;
  absl::Status started;
  const absl::Status waited = RunUntil(
      [&] {
        started = start([&result](const Completion& done) { result = done; });
        return !IsTryAgain(started);
      },
      patience);
  if (!waited.ok()) started = waited;
  if (!started.ok()) return {started, Outcome::kFailed};
  RunUntil([&result] { return result.has_value(); }, absl::InfiniteDuration())
      .IgnoreError();
  return *std::move(result);
}

}  // namespace faultline::internal
