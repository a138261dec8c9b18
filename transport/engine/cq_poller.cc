#include "transport/engine/cq_poller.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <utility>

#include "transport/verbs/verb.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// Failed polls in a row after which the device is opened again.
constexpr int kMaxFailedPolls = 3;

}  // namespace

absl::Status CqPoller::DeviceUp(Device& device) {
  auto queues = DeviceQueues::Create(core_, device);
  if (!queues.ok()) return queues.status();
  absl::Status status = waiter_.Watch((*queues)->channel_fd());
  if (!status.ok()) return status;
  const size_t index = device.index();
  if (devices_.size() <= index) devices_.resize(index + 1);
  assert(devices_[index].queues == nullptr);
  devices_[index] = {*std::move(queues), /*watched=*/true};
  return absl::OkStatus();
}

void CqPoller::DeviceDown(const Device& device) {
  const OpenDevice open = std::exchange(devices_[device.index()], {});
  assert(open.queues != nullptr);
  if (open.watched) waiter_.Unwatch(open.queues->channel_fd());
  open.queues->Close();
  ListCqs();
}

void CqPoller::ListCqs() {
  polled_.clear();
  for (const OpenDevice& open : devices_) {
    if (open.queues == nullptr) continue;
    for (const auto& queue : open.queues->cqs()) {
      polled_.push_back({queue.get(), open.queues.get()});
    }
  }
}

void CqPoller::DispatchShared(DeviceQueues& device, const ibv_wc& completion) {
  const WorkId id(completion.wr_id);
  SharedReceives* srq = device.srq(SharedReceives::LaneOf(id));
  const char* buffer = srq != nullptr ? srq->Take(id) : nullptr;
  if (buffer == nullptr) return CountStray();
  srqs_used_ = true;
  const auto find = [](const auto& lanes, uint32_t key) {
    const auto entry = lanes.find(key);
    return entry != lanes.end() ? entry->second : nullptr;
  };
  const auto header = FieldAt<Header>(buffer, 0);
  Lane* lane =
      header.length != 0 ? find(srq->lanes_by_epoch, header.epoch) : nullptr;
  if (lane == nullptr) [[unlikely]] {
    lane = find(srq->lanes_by_qp, completion.qp_num);
    if (lane == nullptr) return CountStray();
    // These two may be of an earlier QP with that number. If they are this
    // one's, its sends, its next message or its keepalive will say so.
    EndpointCounters& counters = lane->channel.counters();
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
      return counters.flushed_completions.Add();
    }
    if (completion.status == IBV_WC_SUCCESS && header.length != 0) {
      return counters.bad_completions.Add();
    }
  }
  lane->channel.receiver().OnSharedCompletion(*lane, completion, buffer);
}

void CqPoller::PollFailed(const Polled& polled, int result) {
  const int error = result < 0 ? ErrnoOf(Verb::kPollCq, result) : EOVERFLOW;
  if (++polled.queue->failed_polls < kMaxFailedPolls) return;
  Device& device = polled.device->device();
  core_.Notify(*manager_).FailDevice(
      device, VerbStatus(Verb::kPollCq, error, device.name()));
}

void CqPoller::Drain(const Polled& polled) {
  // Others may keep filling it.
  for (int left = polled.queue->entries + 1; left > 0;) {
    const int count = Poll(polled);
    const int failures = polled.queue->failed_polls;
    if (count == 0 && (failures == 0 || failures >= kMaxFailedPolls)) return;
    left -= count;
  }
}

void CqPoller::DrainCqsOf(Channel& channel) {
  std::vector<CompletionQueue*> seen;
  for (const std::unique_ptr<Lane>& lane : channel.lanes()) {
    if (std::ranges::count(seen, lane->cq) != 0) continue;
    Drain({seen.emplace_back(lane->cq), &channel.queues()});
  }
}

void CqPoller::DrainAll() {
  for (const Polled& polled : polled_) Drain(polled);
  ForEachSrq([](Device&, SharedReceives& srq) { srq.NoteLanded(); });
}

void CqPoller::ReplenishSrqs() {
  srqs_used_ = false;
  ForEachSrq([this](Device& device, SharedReceives& srq) {
    if (!srq.wants_replenishing()) return;
    absl::Status status = srq.Replenish();
    if (IsBackPressure(VerbErrno(status))) {
      core_.blocked = true;
    } else if (!status.ok()) {
      core_.Notify(*manager_).FailDevice(device, std::move(status));
    }
  });
}

void CqPoller::ForEachSrq(
    absl::FunctionRef<void(Device&, SharedReceives&)> visit) {
  for (const OpenDevice& open : devices_) {
    if (open.queues == nullptr) continue;
    for (int lane = 0; lane < kMaxLaneShapes; ++lane) {
      SharedReceives* srq = open.queues->srq(lane);
      if (srq != nullptr) visit(open.queues->device(), *srq);
    }
  }
}

bool CqPoller::Arm() {
  bool armed = true;
  for (OpenDevice& open : devices_) {
    if (open.queues == nullptr) continue;
    // A channel whose events cannot be taken would be readable for ever.
    const bool usable = open.queues->Arm().ok();
    const int fd = open.queues->channel_fd();
    if (open.watched && !usable) waiter_.Unwatch(fd);
    open.watched = usable && (open.watched || waiter_.Watch(fd).ok());
    armed &= open.watched;
  }
  return armed;
}

bool CqPoller::AreCqsEmpty() {
  return std::ranges::all_of(polled_, [this](const Polled& polled) {
    if (polled.queue->early.has_value()) return false;
    ibv_wc completion;
    const int count = Take(polled, &completion, 1);
    if (count == 1) polled.queue->early = completion;
    return count == 0;
  });
}

}  // namespace faultline::internal
