#include "transport/channel/channel.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "transport/channel/core.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

struct ErrorMeaning {
  absl::StatusCode code = absl::StatusCode::kInternal;
  FaultSide side = FaultSide::kLocal;
  // The responder turned the request down.
  bool refused = false;
};

ErrorMeaning MeaningOf(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
      return {absl::StatusCode::kAborted, FaultSide::kPeer};
    case IBV_WC_REM_ACCESS_ERR:
      return {absl::StatusCode::kPermissionDenied, FaultSide::kPeer, true};
    case IBV_WC_REM_INV_REQ_ERR:
      return {absl::StatusCode::kInternal, FaultSide::kPeer, true};
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return {absl::StatusCode::kUnavailable, FaultSide::kPeer};
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
    case IBV_WC_BAD_RESP_ERR:
      return {absl::StatusCode::kInternal, FaultSide::kPeer};
    default:
      return {};
  }
}

// The goodbye itself confirms the control messages before it.
bool NeedsConfirming(const Lane& lane) {
  return lane.sends.has_unconfirmed() &&
         lane.shape.purposes != LaneOptions::kCredit;
}

absl::Status OrClosed(const absl::Status& cause) {
  return cause.ok() ? absl::CancelledError("the endpoint was closed") : cause;
}

}  // namespace

Channel::Channel(ContextCore& core, Link& link, std::shared_ptr<Peer> peer,
                 std::shared_ptr<DeviceQueues> queues)
    : peer_(std::move(peer)),
      queues_(std::move(queues)),
      shared_{*this, core, link, *peer_, *peer_->counters},
      sender_(shared_, *queues_),
      receiver_(shared_),
      rendezvous_(shared_, sender_) {
  core.channels.PushBack(this);
  core.memory.CountConnections(queues_->device(), 1);
}

absl::StatusOr<Admission> Channel::Admit(ContextCore& core, Link& link,
                                         std::shared_ptr<Peer> peer,
                                         std::shared_ptr<DeviceQueues> queues,
                                         const std::vector<LaneShape>& shapes) {
  // Its destructor gives back whatever has been reserved when a step fails.
  std::unique_ptr<Channel> channel(
      new Channel(core, link, std::move(peer), std::move(queues)));
  ChannelState& shared = channel->shared_;
  Admission admission;
  for (const LaneShape& shape : shapes) {
    Lane& lane = *shared.lanes.emplace_back(
        std::make_unique<Lane>(*channel, core, channel->queues(), shape));
    for (int flow = 0; flow < kFlows; ++flow) {
      if (shape.Carries(flow)) shared.lane_of[flow] = &lane;
    }
    absl::StatusOr<QpSpec> spec = lane.Reserve();
    if (!spec.ok()) return spec.status();
    admission.lanes.push_back(*std::move(spec));
  }
  // The goodbye needs a buffer on a device that cannot send inline.
  absl::Status status = channel->queues().send_buffers().blocks.Refill();
  if (!status.ok()) return status;

  channel->parameters_ = channel->OwnParameters();
  admission.parameters = channel->parameters_.Serialize();
  assert(admission.parameters.size() <= kMaxParameterBytes);
  channel->parameters_.extension->history = {};
  admission.channel = std::move(channel);
  return admission;
}

Parameters Channel::OwnParameters() const {
  Parameters parameters = {
      .domain = core().memory.domain(queues_->device()),
      .message_buffer_bytes = core().layout.message_buffer_bytes(),
      .wants_rendezvous = core().options.receive_into_device_memory,
      .extension = Parameters::Extension{
          .epoch = static_cast<uint32_t>(core().backend.platform->Random()),
          .pads = queues_->device().attr().max_sge > 1,
          .history = peer_->sent.Summarize(static_cast<uint64_t>(
              peer_->first_of_stream.value_or(peer_->id)))}};
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    if (const Lane* lane = shared_.lane_of[flow]) {
      parameters.windows[flow] = lane->shape.receive_depth;
    }
  }
  // A new connection is no way round the bound on unread messages.
  for (int flow = 0; flow < kMatchedFlows; ++flow) {
    if (peer_->unexpected_bytes[flow] > core().options.max_unexpected_bytes) {
      parameters.extension->withheld |= 1 << flow;
    }
  }
  return parameters;
}

Channel::~Channel() {
  assert(exposure_ != Exposure::kExposed && peer_->channel != this);
  if (awake_) core().awake.Remove(this);
  core().channels.Remove(this);
  core().memory.CountConnections(queues_->device(), -1);
}

absl::Status Channel::Prepost(absl::Span<const LaneQp> qps) {
  assert(qps.size() == lanes().size());
  for (size_t i = 0; i < qps.size(); ++i) {
    if (absl::Status status = lanes()[i]->Attach(qps[i]); !status.ok()) {
      return status;
    }
  }
  return absl::OkStatus();
}

absl::Status Channel::Configure(const Agreement& agreement) {
  assert(exposure_ == Exposure::kNotYet);
  absl::StatusOr<Terms> terms = Terms::Settle(parameters_, agreement);
  if (!terms.ok()) return terms.status();
  shared_.terms = *std::move(terms);
  shared_.credits.Open(parameters_, shared_.terms.peer);
  for (const std::unique_ptr<Lane>& lane : lanes()) {
    if (!lane->Expect(shared_.terms.receive_epoch)) {
      return absl::UnavailableError("another connection has the same epoch");
    }
  }
  exposure_ = Exposure::kExposed;
  ++peer_->owner().unfenced;
  return absl::OkStatus();
}

void Channel::Start() {
  assert(exposure_ == Exposure::kExposed && shared_.state != State::kRunning &&
         peer_->channel == nullptr);
  if (shared_.state == State::kConnecting) {
    shared_.state = State::kRunning;
    shared_.watches_completions = false;
    if (!peer_->closed_here) peer_->sending = this;
  }
  ++peer_->connections;
  peer_->identity = shared_.terms.peer_identity();
  if (shared_.state != State::kConcluded) peer_->channel = this;
  sender_.Start();
  receiver_.Start();
  core().inbox->OnStarted(*this);
}

void Channel::StartOrphaned() {
  assert(shared_.state >= State::kStopped);
  core().inbox->OnEnded(*peer_, OrClosed(absl::OkStatus()));
  Start();
}

void Channel::Enlist() {
  awake_ = true;
  core().awake.PushBack(this);
}

void Channel::RetryLater() { blocked_ = core().blocked = true; }

void Channel::Service() {
  assert(awake_);
  blocked_ = false;
  // It stays awake meanwhile: what it asks of itself is done here, in order.
  switch (shared_.state) {
    case State::kConnecting:
      sender_.controls().Send(/*may_send_credits=*/false);
      sender_.PostQueued();
      if (shared_.activity == 0) break;
      core().Notify(shared_.link).PathProven();
      break;
    case State::kRunning:
      ServiceRunning();
      break;
    case State::kFailed:
      break;
    case State::kStopped:
    case State::kConcluded:
      if (collects()) FinishCollecting();
      if (!std::ranges::all_of(lanes(), &Lane::drained)) break;
      core().Notify(shared_.link).Drained();
      break;
  }
  awake_ = false;
}

void Channel::ServiceRunning() {
  rendezvous_.PostReceives();
  sender_.controls().Send(/*may_send_credits=*/!closing_.finished());
  sender_.PostQueued();
  // Last, since no completion may follow what has just been posted.
  if (closing_.under_way() && running() && !blocked_) {
    AdvanceClose();
    sender_.controls().Send(/*may_send_credits=*/false);
  }
}

void Channel::CheckForStalls() {
  for (const std::unique_ptr<Lane>& lane : lanes()) {
    if (!running()) return;
    const Lane::Stalled stalled = lane->CheckForStall();
    if (stalled == Lane::Stalled::kNo) continue;
    if (stalled == Lane::Stalled::kRefused) {
      return Fail(absl::ResourceExhaustedError(absl::StrCat(
                      "the device has had no room for a receive or a control "
                      "message on the lane ",
                      lane->shape.Name(), " for the whole stall_timeout (",
                      absl::FormatDuration(core().options.stall_timeout), ")")),
                  FaultSide::kLocal);
    }
    Fail(absl::DeadlineExceededError(absl::StrCat(
             "no ", stalled == Lane::Stalled::kSending ? "send" : "receive",
             " that was due on the lane ", lane->shape.Name(),
             " completed within stall_timeout (",
             absl::FormatDuration(core().options.stall_timeout), ")",
             blocked_ ? kPostsAreRefused : "")),
         blocked_ ? FaultSide::kLocal : FaultSide::kPeer);
  }
}

void Channel::TakeNoMoreWork() {
  if (peer_->sending == this) peer_->sending = nullptr;
}

void Channel::BeginClose() {
  TakeNoMoreWork();
  closing_.Begin();
  shared_.watches_completions = true;
  Wake();
}

void Channel::OnGoodbye() {
  closing_.OnGoodbye();
  shared_.watches_completions = true;
  Wake();
}

ClosingHandshake::Facts Channel::ClosingFacts() const {
  const SendQueue& control = lane(kControl).sends;
  return {
      .all_arrived = std::ranges::all_of(
          lanes(), [](auto& lane) { return lane->arrived >= lane->promised; }),
      .controls_sent = sender_.controls().empty(),
      .controls_acknowledged =
          !control.awaits_completion() && !control.has_queued(),
      .work_done = rendezvous_.idle() && sender_.barriers().empty() &&
                   std::ranges::none_of(lanes(), [](auto& lane) {
                     return NeedsConfirming(*lane);
                   })};
}

void Channel::AdvanceClose() {
  using Step = ClosingHandshake::Step;
  while (true) {
    switch (closing_.Next(ClosingFacts())) {
      case Step::kWait:
        return;
      case Step::kPeerFinished:
        TakeNoMoreWork();
        rendezvous_.AbandonSends(absl::CancelledError(
            "the peer closed before a receive matched the message"));
        core().Notify(shared_.link).PeerClosing();
        break;
      case Step::kConfirmWork:
        for (const std::unique_ptr<Lane>& lane : lanes()) {
          if (NeedsConfirming(*lane) && !lane->sends.awaits_completion() &&
              !lane->sends.has_queued()) {
            sender_.SubmitMarker(*lane, core().operations.New());
          }
        }
        return;
      case Step::kSayGoodbye:
        sender_.controls().Add(core().operations.New(), WireKind::kGoodbye, 0,
                               {});
        break;
      case Step::kFinished:
        return FinishClose();
    }
  }
}

void Channel::FinishClose() {
  for (const std::unique_ptr<Lane>& lane : lanes()) {
    lane->closed_gracefully = true;
  }
  shared_.state = State::kFailed;
  core().Notify(shared_.link).CloseFinished();
}

void Channel::Fail(absl::Status cause, FaultSide side, Evidence evidence) {
  if (!shared_.may_post()) return;
  shared_.state = State::kFailed;
  TakeNoMoreWork();
  core().Notify(shared_.link).Fail(std::move(cause), side, evidence);
}

void Channel::Reject(absl::string_view what) {
  receiver_.End();
  Fail(absl::DataLossError(absl::StrCat("the peer sent ", what)),
       FaultSide::kPeer);
}

// Of an error, only wr_id, status, qp_num and vendor_err are defined.
void Channel::OnError(Lane& lane, const ibv_wc& completion) {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed) counters().flushed_completions.Add();
  Wake();
  if (completion.status == IBV_WC_SUCCESS || closing_.finished() ||
      (flushed && !shared_.may_post())) {
    return;
  }
  if (running() && closing_.OnlyAwaitsAcknowledgement() &&
      sender_.controls().empty()) {
    closing_.Finish();
    return FinishClose();
  }
  const ErrorMeaning meaning = MeaningOf(completion.status);
  const bool sending = WorkId(completion.wr_id).queue() == WorkId::kSend;
  if (sending && meaning.refused) lane.refused_id = completion.wr_id;
  absl::Status cause(
      meaning.code,
      absl::StrFormat(
          "a completion failed with IBV_WC_%s (vendor_err 0x%x) on the %s "
          "queue of the lane %s (QP %u of %s)%s",
          kWcStatusNames.Name(completion.status), completion.vendor_err,
          sending ? "send" : "receive", lane.shape.Name(), lane.qp_number,
          queues_->device().name(),
          flushed ? ": the QP went to the error state" : ""));
  if (shared_.may_post()) {
    return Fail(std::move(cause), meaning.side,
                flushed ? Evidence::kFlush : Evidence::kCause);
  }
  // The queues of a QP complete in no fixed order, so this may be what lay
  // behind an earlier flush or event.
  shared_.link.Explain(std::move(cause), meaning.side);
}

void Channel::BadCompletion(const Lane& lane, const ibv_wc& completion,
                            absl::string_view field) {
  counters().bad_completions.Add();
  Fail(absl::DataLossError(absl::StrFormat(
           "a completion on the lane %s (QP %u of %s) has the wrong %s: "
           "opcode %s, byte_len %u, wc_flags 0x%x, qp_num %u",
           lane.shape.Name(), lane.qp_number, queues_->device().name(), field,
           kWcOpcodeNames.Name(completion.opcode), completion.byte_len,
           completion.wc_flags, completion.qp_num)),
       FaultSide::kLocal);
}

void Channel::PostFailed(const Lane& lane, Verb verb, int error) {
  if (IsBackPressure(error)) return RetryLater();
  Fail(VerbStatus(verb, error,
                  absl::StrCat("lane ", lane.shape.Name(), " on ",
                               queues_->device().name())),
       FaultSide::kLocal);
}

absl::Duration Channel::Stop() {
  assert(shared_.state <= State::kFailed);
  shared_.state = State::kStopped;
  rendezvous_.NoteLanded();
  shared_.watches_completions = true;
  TakeNoMoreWork();
  Wake();
  return core().options.release_grace;
}

void Channel::FailRequests(const absl::Status& cause) {
  assert(shared_.state == State::kStopped);
  rendezvous_.AbandonSends(OrClosed(cause));
  sender_.Conclude(OrClosed(cause));
  sender_.ReportHeld();
}

void Channel::Collect(bool fenced) {
  assert(shared_.state >= State::kStopped && !collects());
  collection_ = fenced ? Collection::kFinal : Collection::kSoFar;
  Wake();
}

void Channel::FinishCollecting() {
  if (std::exchange(collection_, Collection::kNone) == Collection::kFinal) {
    assert(exposure_ == Exposure::kExposed);
    if (!closing_.finished()) receiver_.Salvage();
    receiver_.End();
    for (const std::unique_ptr<Lane>& lane : lanes()) lane->Detach();
    exposure_ = Exposure::kFenced;
    Peer& owner = peer_->owner();
    if (--owner.unfenced == 0) owner.unfenced_cause = absl::OkStatus();
    core().AnswerClosers(owner);
    if (core().rails != nullptr) core().rails->OnFenced();
  }
  has_collected_ = true;
  core().Notify(shared_.link).Collected();
}

void Channel::Conclude(const absl::Status& given) {
  assert(shared_.state == State::kStopped);
  const absl::Status cause = OrClosed(given);
  if (has_collected_ && exposure_ == Exposure::kExposed) {
    rendezvous_.SalvageNoted();
    receiver_.SalvageFins();
  }
  shared_.state = State::kConcluded;
  rendezvous_.Conclude(cause);
  sender_.Conclude(cause);
  if (peer_->channel == this) {
    peer_->channel = nullptr;
    core().inbox->OnConcluded(*peer_, cause);
  }
  if (exposure_ != Exposure::kExposed) return;
  peer_->owner().unfenced_cause = absl::UnavailableError(absl::StrCat(
      "a QP on ", queues_->device().name(),
      " has not stopped, so the peer may still reach memory through it"));
  core().AnswerClosers(peer_->owner());
}

void Channel::Quiesced() {
  assert(shared_.state == State::kConcluded);
  sender_.Release();
}

}  // namespace faultline::internal
