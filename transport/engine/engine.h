// What stands behind a Context: its data plane, joined to its control plane.
#ifndef FAULTLINE_TRANSPORT_ENGINE_ENGINE_H_
#define FAULTLINE_TRANSPORT_ENGINE_ENGINE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/channel/core.h"
#include "transport/connection/data_plane.h"
#include "transport/connection/manager.h"
#include "transport/device/backoff.h"
#include "transport/engine/cq_poller.h"
#include "transport/engine/room_waiters.h"
#include "transport/engine/timers.h"
#include "transport/engine/waiter.h"
#include "transport/messaging/mailbox.h"
#include "transport/options.h"
#include "transport/rails/rails.h"

namespace faultline::internal {

// The calls that Context also has are as it describes them.
class Engine final : public DataPlane {
 public:
  using Watcher =
      std::function<void(const std::shared_ptr<Peer>&, const EndpointInfo&)>;

  using HealthWatcher = std::function<void(const HealthEvent&)>;

  // `data` must have passed its check.
  Engine(const Backend& backend, const DataPathOptions& data);
  ~Engine();
  absl::Status Open(const NetworkOptions& network,
                    const ConnectionOptions& connections, const Hooks& hooks);

  ContextCore& core() { return core_; }
  Mailbox& mailbox() { return mailbox_; }
  Rails& rails() { return rails_; }
  Timers& timers() { return timers_; }
  Waiter& waiter() { return waiter_; }
  // For a call that gives it work, which the next progress then does.
  ConnectionManager& manager() { return core_.Notify(*manager_); }
  const std::shared_ptr<ContextCounters>& counters() const {
    return manager_->counters();
  }
  std::atomic<bool>& acquired() { return acquired_; }
  bool inherited() const { return core_.inherited(); }
  static absl::Status InheritedError();
  bool closed() const { return closed_; }

  // Stands for every source, in a receive or a flush.
  Peer& anyone() { return *anyone_; }
  const std::shared_ptr<Peer>& self() const { return self_; }
  // For an endpoint that the user has just asked the manager for.
  std::shared_ptr<Peer> Adopt(EndpointId id, absl::string_view address);
  // Null once it has ended.
  std::shared_ptr<Peer> Find(EndpointId id) const;
  void CloseEndpoint(Peer& peer, std::optional<absl::Duration> timeout,
                     std::function<void(const absl::Status&)> done = nullptr);
  uint64_t Watch(Watcher watcher);
  uint64_t WatchHealth(HealthWatcher watcher);
  void Unwatch(uint64_t watch) {
    watchers_.erase(watch);
    health_watchers_.erase(watch);
  }
  void WhenRoom(std::shared_ptr<Peer> peer, std::function<void()> function);
  // Replaces the watcher that the last call set.
  void WatchAccepts(Watcher watcher);
  // Runs `function` inside progress, where it may call anything. Once Close has
  // returned there may be no more progress, so it runs at once.
  void Defer(std::function<void()> function);
  absl::Status Close(absl::Duration timeout);

  int Progress();
  bool PrepareToWait();
  absl::Status RunUntil(absl::FunctionRef<bool()> done, absl::Duration timeout);
  Completion Await(absl::FunctionRef<absl::Status(Callback&&)> start,
                   absl::Duration patience);
  // An error inside a callback, and in a forked child.
  absl::Status MayBlock() const;

  absl::Status DeviceUp(Device& device) override;
  void DeviceDown(Device& device, const absl::Status& cause) override;
  std::string Describe() const override { return core_.layout.description(); }
  absl::StatusOr<Admission> Admit(Link& link,
                                  const PeerIntroduction& peer) override;
  void EndpointChanged(EndpointId id, const EndpointInfo& info) override;
  void RailChanged(EndpointId root, EndpointId id,
                   const EndpointInfo& info) override;
  void PortChanged(const std::string& device, int port, bool up) override {
    rails_.OnPortChanged(device, port, up);
  }

 private:
  std::shared_ptr<Peer> NewPeer(EndpointId id,
                                std::shared_ptr<EndpointCounters> counters);
  // Makes one for an endpoint that is new here.
  std::shared_ptr<Peer> PeerOf(EndpointId id,
                               std::shared_ptr<EndpointCounters> counters);
  void ReportHealth(HealthEvent event);
  void GiveLastResults();

  [[gnu::noinline]] void ServiceChannels();
  [[gnu::noinline]] int RunDeferred();
  bool NeedsHousekeeping(absl::Time now) const;
  // Returns how many timers ran.
  [[gnu::noinline]] int DoHousekeeping(absl::Time now);
  [[gnu::noinline]] int ServeWaiters();
  void TimeOut(Operation& operation);
  void RetryBlocked(absl::Time now);
  void CheckForStalls(absl::Time now);
  bool HasWork() const;

  const std::shared_ptr<Engine*> handle_;
  Waiter waiter_;
  std::vector<std::function<void()>> deferred_;
  ContextCore core_;
  const std::shared_ptr<Peer> anyone_;
  const std::shared_ptr<Peer> self_;
  Mailbox mailbox_;
  CqPoller poller_;
  Rails rails_;
  RoomWaiters room_waiters_;
  Timers timers_;

  // Endpoints that the user knows of, until they end.
  absl::flat_hash_map<EndpointId, std::shared_ptr<Peer>> peers_;
  // The others last only as long as their connections.
  absl::flat_hash_map<EndpointId, std::weak_ptr<Peer>> unannounced_;
  size_t prune_unannounced_at_ = 0;
  std::map<uint64_t, std::shared_ptr<Watcher>> watchers_;
  std::map<uint64_t, std::shared_ptr<HealthWatcher>> health_watchers_;
  uint64_t last_watch_ = 0;
  uint64_t accept_watch_ = 0;

  bool in_progress_ = false;
  // Whether Close has returned, and is not running again.
  bool closed_ = false;
  int calls_until_housekeeping_ = 1;
  absl::Time next_control_poll_ = absl::InfinitePast();
  absl::Time next_stall_check_ = absl::InfinitePast();
  absl::Time retry_at_ = absl::InfiniteFuture();
  Backoff retry_pause_;
  std::atomic<bool> acquired_{false};

  // Last, since what it destroys refers to the rest.
  std::unique_ptr<ConnectionManager> manager_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_ENGINE_ENGINE_H_
