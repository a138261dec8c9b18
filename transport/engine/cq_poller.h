// Polls and arms the CQs of a context's devices, and gives each completion to
// its lane.
#ifndef FAULTLINE_TRANSPORT_ENGINE_CQ_POLLER_H_
#define FAULTLINE_TRANSPORT_ENGINE_CQ_POLLER_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "transport/channel/core.h"
#include "transport/connection/manager.h"
#include "transport/engine/waiter.h"

namespace faultline::internal {

class CqPoller {
 public:
  CqPoller(ContextCore& core, Waiter& waiter) : core_(core), waiter_(waiter) {}
  // Before the first poll.
  void set_manager(ConnectionManager* manager) { manager_ = manager; }

  absl::Status DeviceUp(Device& device);
  void DeviceDown(const Device& device);
  const std::shared_ptr<DeviceQueues>& queues(const Device& device) const {
    return devices_[device.index()].queues;
  }
  // Call when a device may have a new CQ.
  void ListCqs();

  // One batch from each CQ. Returns the number of completions.
  [[gnu::always_inline]] int Poll() {
    int handled = 0;
    for (const Polled& polled : polled_) handled += Poll(polled);
    if (srqs_used_) ReplenishSrqs();
    return handled;
  }
  // Until they are empty, so that a verdict on a lane misses nothing of it.
  void DrainCqsOf(Channel& channel);
  void DrainAll();
  void ReplenishSrqs();
  bool has_work() const { return srqs_used_; }

  // Whether every CQ will now wake the waiter.
  bool Arm();
  // After Arm, since an earlier completion raises no event. One that it finds
  // is kept for the next Poll.
  bool AreCqsEmpty();

 private:
  static constexpr int kPollBatch = 32;

  struct OpenDevice {
    std::shared_ptr<DeviceQueues> queues;  // Null while it is down.
    // Whether its channel is in the waiter.
    bool watched = false;
  };
  struct Polled {
    CompletionQueue* queue;
    DeviceQueues* device;
  };

  [[gnu::always_inline]] int Poll(const Polled& polled) {
    CompletionQueue& queue = *polled.queue;
    ibv_wc completions[kPollBatch];
    int count = 1;
    if (queue.early.has_value()) [[unlikely]] {
      completions[0] = *std::exchange(queue.early, std::nullopt);
    } else {
      count = Take(polled, completions, kPollBatch);
      if (count <= 0) [[likely]] {
        return 0;
      }
    }
    const ibv_wc* const end = completions + count;
    for (const ibv_wc* next = completions; next != end;) {
      next += Dispatch(polled, {next, static_cast<size_t>(end - next)});
    }
    return count;
  }
  void Drain(const Polled& polled);
  // How many completions came, up to `most`; -1 if the poll failed.
  int Take(const Polled& polled, ibv_wc* completions, int most) {
    CompletionQueue& queue = *polled.queue;
    const int count = core_.backend.verbs->PollCq(queue.cq, most, completions);
    if (count < 0 || count > most) [[unlikely]] {
      PollFailed(polled, count);
      return -1;
    }
    queue.failed_polls = 0;
    return count;
  }
  [[gnu::cold]] void PollFailed(const Polled& polled, int result);
  // Handles the first of `completions`, or more. Returns how many.
  [[gnu::always_inline]] size_t Dispatch(const Polled& polled,
                                         absl::Span<const ibv_wc> completions) {
    const WorkId id(completions.front().wr_id);
    if (Lane* const lane = core_.lanes.Find(id)) [[likely]] {
      if (id.queue() == WorkId::kReceive)
        return lane->channel.receiver().OnCompletions(*lane, completions);
      if (id.queue() == WorkId::kSend)
        return lane->channel.sender().OnCompletions(*lane, completions);
    }
    if (id.queue() == WorkId::kShared) {
      DispatchShared(*polled.device, completions.front());
    } else {
      CountStray();
    }
    return 1;
  }
  [[gnu::noinline]] void DispatchShared(DeviceQueues& device,
                                        const ibv_wc& completion);
  void ForEachSrq(absl::FunctionRef<void(Device&, SharedReceives&)> visit);
  void CountStray() { manager_->counters()->stray_completions.Add(); }

  ContextCore& core_;
  Waiter& waiter_;
  ConnectionManager* manager_ = nullptr;
  std::vector<OpenDevice> devices_;  // By Device::index().
  std::vector<Polled> polled_;
  bool srqs_used_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_ENGINE_CQ_POLLER_H_
