#include "transport/channel/device_queues.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/channel/core.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

DeviceQueues::DeviceQueues(ContextCore& core, Device& device)
    : core_(core),
      device_(device),
      send_buffers_{
          .blocks = {core.memory, device, core.layout.message_buffer_bytes(),
                     static_cast<size_t>(core.options.max_send_buffers)},
          .spare = static_cast<size_t>(core.options.max_send_buffers),
          .spare_to_park =
              static_cast<size_t>(core.options.max_send_buffers) / 2} {}

absl::StatusOr<std::shared_ptr<DeviceQueues>> DeviceQueues::Create(
    ContextCore& core, Device& device) {
  const ibv_device_attr& limits = device.attr();
  const int srq_limit = limits.max_srq > 0 ? limits.max_srq_wr : 0;
  if (core.options.srq_depth > srq_limit) {
    return absl::InvalidArgumentError(
        absl::StrCat("srq_depth is ", core.options.srq_depth, "; the limit of ",
                     device.name(), " is ", srq_limit));
  }
  for (const LaneShape& shape : core.layout.table()) {
    const int depth =
        std::max(shape.send_depth, shape.uses_srq ? 0 : shape.receive_slots);
    if (depth <= limits.max_qp_wr) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("send_depth and receive_depth of the lane ", shape.Name(),
                     " need ", depth, " requests; the limit of ", device.name(),
                     " is ", limits.max_qp_wr));
  }

  std::shared_ptr<DeviceQueues> queues(new DeviceQueues(core, device));
  ibv_comp_channel* channel =
      core.backend.verbs->CreateCompChannel(device.context());
  if (channel == nullptr) {
    return VerbStatus(Verb::kCreateCompChannel,
                      ErrnoOf(Verb::kCreateCompChannel, channel),
                      device.name());
  }
  queues->channel_ = device.Adopt(channel);
  absl::Status status = core.backend.platform->SetNonBlocking(channel->fd);
  if (!status.ok()) return status;
  return queues;
}

DeviceQueues::~DeviceQueues() {
  // Every connection has gone, and has given back what it reserved.
  assert(send_buffers_.blocks.all_free());
  assert(std::ranges::all_of(
      receive_buffers_, [](auto& pool) { return !pool || pool->all_free(); }));
  assert(std::ranges::none_of(
      cqs_, [](auto& queue) { return queue->room.has_lanes(); }));
}

void DeviceQueues::Close() {
  closed_ = true;
  channel_.reset();
  DropUnused();
}

void DeviceQueues::DropUnused() {
  std::erase_if(cqs_, [](auto& queue) { return !queue->room.has_lanes(); });
  for (std::unique_ptr<SharedReceives>& srq : srqs_) {
    if (srq && srq->users == 0) srq.reset();
  }
  for (std::unique_ptr<BlockPool>& pool : receive_buffers_) {
    if (pool && pool->all_free()) pool.reset();
  }
}

BlockPool& DeviceQueues::ReceiveBuffers(const LaneShape& shape) {
  std::unique_ptr<BlockPool>& pool = receive_buffers_[shape.index];
  if (!pool) {
    pool = std::make_unique<BlockPool>(core_.memory, device_,
                                       shape.BlockBytes(), SIZE_MAX);
  }
  return *pool;
}

absl::StatusOr<CompletionQueue*> DeviceQueues::CqWithRoom(
    const LaneShape& shape, int room) {
  for (const auto& queue : cqs_) {
    if (queue->number == shape.cq && queue->room.free() >= room) {
      return queue.get();
    }
  }
  // One that is too small for a lane, and has none, would never get room back.
  std::erase_if(cqs_, [&](auto& queue) {
    return queue->number == shape.cq && !queue->room.has_lanes();
  });
  return AddCq(shape, room);
}

// Not every device can resize a CQ, so each new one is four times the last.
absl::StatusOr<CompletionQueue*> DeviceQueues::AddCq(const LaneShape& shape,
                                                     int room) {
  const int64_t limit = device_.attr().max_cqe;
  // A peer that ignores its credits can fill a whole SRQ.
  const int64_t for_srqs =
      int64_t{core_.options.srq_depth} * core_.layout.SrqsOn(shape.cq);
  if (for_srqs + room > limit) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the lane ", shape.Name(), " needs a CQ of ", for_srqs + room,
        " entries; the limit of ", device_.name(), " is ", limit));
  }
  int64_t wanted = std::max(core_.options.cq_entries, room);
  for (const auto& queue : cqs_) {
    if (queue->number == shape.cq) wanted = std::min(wanted * 4, limit);
  }
  const int entries = static_cast<int>(std::min(wanted + for_srqs, limit));

  ibv_cq* cq = core_.backend.verbs->CreateCq(device_.context(), entries,
                                             nullptr, channel_.get(), 0);
  if (cq == nullptr) {
    const int error = ErrnoOf(Verb::kCreateCq, cq);
    return VerbStatus(Verb::kCreateCq, error,
                      absl::StrCat(entries, " entries on ", device_.name()));
  }
  auto queue = std::make_unique<CompletionQueue>();
  queue->cq = cq;
  queue->owner = device_.Adopt(cq, channel_);
  queue->number = shape.cq;
  queue->entries = entries;
  queue->room = CqRoom(static_cast<int>(entries - for_srqs));
  return cqs_.emplace_back(std::move(queue)).get();
}

absl::StatusOr<SharedReceives*> DeviceQueues::JoinSrq(const LaneShape& shape) {
  std::unique_ptr<SharedReceives>& srq = srqs_[shape.index];
  if (!srq) {
    auto made = std::make_unique<SharedReceives>(
        *core_.backend.verbs, core_.memory, device_, shape,
        core_.options.srq_depth, srq_postings_);
    if (absl::Status status = made->Open(device_); !status.ok()) return status;
    srq = std::move(made);
  }
  ++srq->users;
  return srq.get();
}

void DeviceQueues::LeaveSrq(const LaneShape& shape, bool failed) {
  std::unique_ptr<SharedReceives>& srq = srqs_[shape.index];
  assert(srq != nullptr && srq->users > 0);
  srq->saw_failure |= failed;
  // A failure can take a buffer that shows no sign of it.
  if (--srq->users == 0 && srq->saw_failure) srq.reset();
}

absl::Status DeviceQueues::Arm() {
  Verbs& verbs = *core_.backend.verbs;
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  int error = 0;
  while ((error = ErrnoOf(Verb::kGetCqEvent,
                          verbs.GetCqEvent(channel_.get(), &cq, &unused))) ==
         0) {
    verbs.AckCqEvents(cq, 1);
    for (const auto& queue : cqs_) {
      if (queue->cq == cq) queue->armed = false;
    }
  }
  if (error != EAGAIN) return VerbStatus(Verb::kGetCqEvent, error);
  for (const auto& queue : cqs_) {
    if (queue->armed) continue;
    error = ErrnoOf(Verb::kReqNotifyCq, verbs.ReqNotifyCq(queue->cq, 0));
    if (error != 0) return VerbStatus(Verb::kReqNotifyCq, error);
    queue->armed = true;
  }
  return absl::OkStatus();
}

}  // namespace faultline::internal
