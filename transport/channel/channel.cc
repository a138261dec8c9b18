// A channel's life, from admission to the release of its buffers.
#include "transport/channel/channel.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/channel/core.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

Lane::Lane(Channel& channel, Core& core, const LaneShape& shape)
    : channel(channel),
      shape(shape),
      sends(*core.backend.verbs, core.operations, shape.send_depth),
      receives(*core.backend.verbs, shape),
      owner(core.lanes.Add(this)) {}

Channel::Channel(Core& core, Link& link, std::shared_ptr<Peer> peer,
                 std::shared_ptr<DeviceQueues> queues)
    : core_(core),
      link_(link),
      peer_(std::move(peer)),
      counters_(*peer_->counters),
      queues_(std::move(queues)),
      device_index_(link.device().index()) {
  core_.channels.PushBack(this);
}

absl::StatusOr<Admission> Channel::Admit(Core& core, Link& link,
                                         std::shared_ptr<Peer> peer,
                                         std::shared_ptr<DeviceQueues> queues,
                                         const std::vector<LaneShape>& shapes) {
  // Its destructor gives back whatever has been reserved when a step fails.
  std::unique_ptr<Channel> channel(
      new Channel(core, link, std::move(peer), std::move(queues)));
  Admission admission;
  for (const LaneShape& shape : shapes) {
    absl::StatusOr<QpSpec> spec = channel->AddLane(shape);
    if (!spec.ok()) return spec.status();
    admission.lanes.push_back(*std::move(spec));
  }
  // The goodbye needs a buffer on a device that cannot send inline.
  absl::Status status = channel->queues_->send_buffers().Refill();
  if (!status.ok()) return status;

  Parameters parameters = {
      .domain = core.memory.domain(link.device()),
      .message_buffer_bytes = core.layout.message_buffer_bytes(),
      .wants_rendezvous = core.options.receive_into_device_memory};
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    const Lane* lane = channel->lane_of_[flow];
    if (lane == nullptr) continue;
    const int window = lane->shape.receive_depth;
    parameters.windows[flow] = channel->flows_[flow].allowed = window;
    channel->flows_[flow].return_at = (window + 1) / 2;
  }
  admission.parameters = parameters.Serialize();
  admission.traffic = std::move(channel);
  return admission;
}

absl::StatusOr<QpSpec> Channel::AddLane(const LaneShape& shape) {
  Lane& lane =
      *lanes_.emplace_back(std::make_unique<Lane>(*this, core_, shape));
  for (int flow = 0; flow < kFlows; ++flow) {
    if (shape.Carries(flow)) lane_of_[flow] = &lane;
  }
  const absl::StatusOr<CompletionQueue*> cq = queues_->Reserve(shape);
  if (!cq.ok()) return cq.status();
  lane.cq = *cq;

  QpSpec spec = {.send_cq = lane.cq->owner, .recv_cq = lane.cq->owner};
  if (shape.uses_srq) {
    const absl::StatusOr<SharedReceives*> shared = queues_->JoinSrq(shape);
    if (!shared.ok()) return shared.status();
    lane.joined_srq = true;
    spec.srq = (*shared)->srq();
  } else {
    spec.cap.max_recv_wr = std::max(shape.receive_slots, 1);
    spec.cap.max_recv_sge = 1;
    if (lane.pooled() && shape.receive_slots > 0) {
      BlockPool& pool = queues_->ReceiveBuffers(shape);
      if (absl::Status status = pool.Refill(); !status.ok()) return status;
      // Or NextMessageHasLanded would read what was there before.
      lane.buffers = pool.TakeCleared(
          shape.buffer_bytes, shape.Carries(kControl) ? sizeof(Header) : 0);
    }
  }

  spec.cap.max_send_wr = shape.send_depth;
  spec.cap.max_send_sge = 1;
  if (shape.Carries(kPayloads)) {
    max_pieces_ = std::clamp<int>(link_.device().attr().max_sge, 1, kMaxPieces);
    spec.cap.max_send_sge = max_pieces_;
  }
  if (lane.pooled() || shape.Carries(kOneSided)) {
    spec.cap.max_inline_data = kInlineBytes;
  }
  // Every lane takes markers, which are writes of no bytes.
  spec.access = IBV_ACCESS_REMOTE_WRITE;
  if (shape.Carries(kOneSided)) {
    spec.access |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  spec.service_level = shape.service_level;
  return spec;
}

Channel::~Channel() {
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    core_.lanes.Remove(lane->owner);
    if (lane->cq != nullptr) DeviceQueues::Unreserve(*lane->cq, lane->shape);
    const bool has_epoch = max_message_bytes_ != 0;
    if (lane->joined_srq && stopped_by_failure_ && has_epoch) {
      queues_->srq(lane->shape.index)->ReclaimLanded(epoch_);
      core_.blocked = true;  // So that they are posted again.
    }
    if (lane->joined_srq) queues_->LeaveSrq(lane->shape, stopped_by_failure_);
    if (lane->buffers.data != nullptr) {
      queues_->ReceiveBuffers(lane->shape).Give(lane->buffers);
    }
  }
  if (awake_) core_.awake.Remove(this);
  core_.channels.Remove(this);
}

absl::Status Channel::Prepost(absl::Span<const LaneQp> qps) {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = *lanes_[i];
    ibv_qp* qp = qps[i].qp;
    const auto first_id = [&lane](WorkId::Queue queue) {
      return WorkId(lane.owner / WorkId::kSlots, lane.owner % WorkId::kSlots,
                    queue, 0);
    };
    lane.qp_number = qp->qp_num;
    lane.inline_bytes =
        std::min<uint32_t>(qps[i].cap.max_inline_data, kInlineBytes);
    lane.sends.Attach(qp, first_id(WorkId::kSend));
    lane.receives.Attach(qp, first_id(WorkId::kReceive), lane.buffers);
    if (lane.joined_srq) queues_->lanes_by_qp()[lane.qp_number] = &lane;
    if (lane.shape.receives == LaneOptions::Receives::kCaller) continue;
    if (const int error = lane.receives.Replenish()) {
      return VerbStatus(Verb::kPostRecv, error,
                        absl::StrCat("lane ", lane.shape.Name()));
    }
  }
  return absl::OkStatus();
}

absl::Status Channel::Start(const Agreement& agreement) {
  if (state_ != State::kStarting) {
    return absl::AbortedError("a completion failed during the handshake");
  }
  absl::StatusOr<Parameters> parameters =
      Parameters::Parse(agreement.peer_parameters);
  if (!parameters.ok()) return parameters.status();
  if (agreement.max_message_bytes < kMinBufferBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the largest message cannot be ", agreement.max_message_bytes));
  }
  peer_parameters_ = *parameters;
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    if (lane_of_[flow] == nullptr) peer_parameters_.windows[flow] = 0;
    flows_[flow].credits = peer_parameters_.windows[flow];
  }
  epoch_ = agreement.epoch;
  max_message_bytes_ = agreement.max_message_bytes;
  eager_limit_ =
      std::min({core_.layout.message_buffer_bytes(),
                peer_parameters_.message_buffer_bytes, max_message_bytes_}) -
      kEagerOverhead;
  if (peer_parameters_.wants_rendezvous == 0)
    tagged_eager_limit_ = eager_limit_;
  if (lane_of_[kMessages] != nullptr) {
    const uint32_t room = lane(kMessages).inline_bytes;
    inline_message_limit_ = std::min(
        tagged_eager_limit_, room - std::min<uint32_t>(room, sizeof(Header)));
  }
  if (peer_parameters_.windows[kOneSided] != 0) {
    inline_write_limit_ = lane(kOneSided).inline_bytes;
  }
  has_atomics_ = agreement.peer_has_atomics &&
                 link_.device().attr().atomic_cap != IBV_ATOMIC_NONE;
  state_ = State::kRunning;
  ++peer_->connections;
  peer_->channel = this;
  if (!peer_->closed_here) peer_->sending = this;
  return absl::OkStatus();
}

void Channel::Wake() {
  if (!std::exchange(awake_, true)) core_.awake.PushBack(this);
}

void Channel::RetryLater() { blocked = core_.blocked = true; }

void Channel::Fail(absl::Status cause, FaultSide side) {
  if (state_ == State::kFailed || state_ == State::kStopped) return;
  state_ = State::kFailed;
  if (peer_->sending == this) peer_->sending = nullptr;
  core_.manager_has_news = true;
  link_.Fail(std::move(cause), side);
}

void Channel::Reject(absl::string_view what) {
  Fail(absl::DataLossError(absl::StrCat("the peer sent ", what)),
       FaultSide::kPeer);
}

void Channel::Stop(const absl::Status& given) {
  const absl::Status cause =
      given.ok() ? absl::CancelledError("the endpoint was closed") : given;
  state_ = State::kStopped;
  stopped_by_failure_ = !given.ok();
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (injection_lost_ || lane->sends.has_unconfirmed_injection()) {
      NoteLoss(cause);
    }
    while (Operation* operation = lane->sends.TakePosted()) {
      operation->touched = true;
      operation->harmless |= operation->wr_id == refused_id_;
      Abort(operation, cause);
    }
    while (Operation* queued = lane->sends.TakeQueued()) Abort(queued, cause);
    auto& by_qp = queues_->lanes_by_qp();
    const auto entry = by_qp.find(lane->qp_number);
    if (entry != by_qp.end() && entry->second == lane.get()) by_qp.erase(entry);
  }
  for (OperationList* list : {&controls_, &offers_, &incoming_}) {
    while (Operation* operation = list->PopFront()) Abort(operation, cause);
  }
  if (peer_->channel == this) {
    peer_->channel = peer_->sending = nullptr;
    core_.inbox->OnStopped(*peer_, cause);
  }
  CheckDrained();
}

void Channel::NoteLoss(const absl::Status& cause) {
  peer_->lost.Update(cause);
  core_.lost.Update(cause);
}

void Channel::Abort(Operation* operation, const absl::Status& cause) {
  if (operation->block.data != nullptr) {
    held_blocks_.push_back(std::exchange(operation->block, {}));
  }
  if (operation->injected) NoteLoss(cause);
  if (operation->touched && operation->zero_copy) {
    ++operation->holds;
    held_.PushBack(operation);
  }
  const bool unknown = operation->touched && !operation->harmless;
  core_.operations.Conclude(operation, cause,
                            unknown ? Outcome::kUnknown : Outcome::kFailed);
}

void Channel::CheckDrained() {
  if (state_ != State::kStopped || drained_) return;
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (lane->sends.awaits_completion() || lane->receives.outstanding() > 0) {
      return;
    }
  }
  drained_ = core_.manager_has_news = true;
  link_.Drained();
}

void Channel::Quiesced() {
  drained_ = true;
  while (Operation* held = held_.PopFront()) core_.operations.DropHold(held);
  for (const Block& block : held_blocks_) queues_->send_buffers().Give(block);
  held_blocks_.clear();
}

}  // namespace faultline::internal
