// A channel's own conversation: credits, probes, stalls and the goodbye.
#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "transport/channel/channel.h"
#include "transport/channel/core.h"

namespace faultline::internal {
namespace {

constexpr size_t kControlBytes = sizeof(Header) + sizeof(Control);

// Whether a half of a lane has now waited at one mark for the whole timeout.
bool HasStalled(Lane::Stall& stall, bool waiting, uint32_t mark) {
  if (!waiting || std::exchange(stall.mark, mark) != mark) stall.checks = 0;
  return waiting && stall.checks++ == kStallChecks;
}

}  // namespace

void Channel::Service() {
  awake_ = blocked = false;
  if (state_ == State::kFlushing) {
    if (std::exchange(flushed_lately_, false)) return Wake();
    return Fail(flush_cause_, FaultSide::kPeer);
  }
  if (!running()) return;
  // What this asks of itself is done below, in this order.
  awake_ = true;
  ClearIncoming();
  SendControls();
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (!lane->sends.has_queued() || !running() || blocked) continue;
    if (const int error = lane->sends.Post()) {
      PostFailed(*lane, Verb::kPostSend, error);
    }
  }
  // Last, since no completion may follow what has just been posted.
  if (winding_down_ && running() && !blocked) {
    AdvanceClose();
    SendControls();
  }
  awake_ = false;
}

void Channel::ReleaseCredits(Flow flow) {
  if (flows_[flow].withheld == 0) return;
  flows_[flow].returnable += std::exchange(flows_[flow].withheld, 0);
  Wake();
}

// The message waits in the carrier's staging area until it has a credit.
void Channel::QueueControl(Operation* carrier, WireKind kind, uint64_t tag,
                           const Control& control) {
  const Header header = {.kind = kind, .tag = tag};
  std::memcpy(carrier->staging, &header, sizeof header);
  std::memcpy(carrier->staging + sizeof header, &control, sizeof control);
  controls_.PushBack(carrier);
  Wake();
}

inline bool Channel::CreditsAreDue() const {
#pragma GCC unroll 4
  for (const Credits& flow : flows_) {
    if (flow.returnable >= flow.return_at) return true;
  }
  return false;
}

void Channel::SendControls() {
  if (controls_.empty()) {
    if (!CreditsAreDue() || close_finished_) return;
    QueueControl(NewRequest(), WireKind::kCredits, 0, {});
  }
  // A credit promises a receive, so the receives go first.
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (lane->shape.receives == LaneOptions::Receives::kCaller) continue;
    if (const int error = lane->receives.Replenish()) {
      refused_receives_ = lane.get();
      return PostFailed(*lane, Verb::kPostRecv, error);
    }
  }
  refused_receives_ = nullptr;
  while (running() && !controls_.empty() && MaySendControl()) {
    if (!SendControl(controls_.front())) return RetryLater();
  }
}

// The last credit is kept for a message that gives the peer one, so that both
// ends can never be left with none.
bool Channel::MaySendControl() const {
  return CanSend(kControl) &&
         (flows_[kControl].credits > 1 || flows_[kControl].returnable > 0);
}

bool Channel::SendControl(Operation* carrier) {
  Header header;
  Control control;
  std::memcpy(&header, carrier->staging, sizeof header);
  std::memcpy(&control, carrier->staging + sizeof header, sizeof control);
  char* staged = StageFor(lane(kControl), *carrier, kControlBytes);
  if (staged == nullptr) return false;
  controls_.Remove(carrier);

#pragma GCC unroll 4
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    control.credits[flow] = std::exchange(flows_[flow].returnable, 0);
    flows_[flow].allowed += control.credits[flow];
  }
  for (size_t i = 0; i < lanes_.size(); ++i) control.sent[i] = lanes_[i]->sent;
  std::memcpy(staged + sizeof header, &control, sizeof control);
  if (header.kind == WireKind::kGoodbye || std::exchange(probing_, false)) {
    carrier->send_flags |= IBV_SEND_SIGNALED;
  }
  SendMessage(kControl, carrier, staged, header.kind, 0, header.tag,
              /*more=*/false);
  return true;
}

void Channel::OnControl(const Header& header, const char* body) {
  if (header.length != kControlBytes) {
    return Reject("a control message of the wrong length");
  }
  Control control;
  std::memcpy(&control, body, sizeof control);
#pragma GCC unroll 4
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    if (control.credits[flow] >
        peer_parameters_.windows[flow] - flows_[flow].credits) {
      return Reject("more credits than it has receives");
    }
    flows_[flow].credits += control.credits[flow];
  }
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = *lanes_[i];
    const auto ahead = static_cast<int16_t>(control.sent[i] - lane.arrived);
    if (ahead > 0) lane.promised = lane.arrived + ahead;
  }
  ReturnCredit(kControl);
  if (!controls_.empty()) Wake();

  if (header.kind == WireKind::kClear) {
    OnClear(header.tag, control);
  } else if (header.kind == WireKind::kWritten) {
    OnWritten();
  } else if (header.kind == WireKind::kGoodbye) {
    goodbye_received_ = winding_down_ = true;
  }
}

void Channel::SendProbe() {
  if (!running()) return;
  if (controls_.empty() && MaySendControl()) {
    probing_ = true;
    QueueControl(NewRequest(), WireKind::kCredits, 0, {});
  } else if (!lane(kControl).sends.awaits_completion()) {
    // The peer is making no progress, but its NIC can still answer.
    SubmitMarker(lane(kControl), NewRequest());
  }
}

// Control messages tell of the completions that other lanes have lost. Nothing
// tells of their own, if those that follow are lost too, but the bytes are
// there. The NIC may be writing them, so this is a hint and no more.
bool Channel::NextMessageHasLanded(const Lane& lane) const {
  const auto next = static_cast<uint16_t>(lane.arrived);
  if (lane.joined_srq) {
    return queues_->srq(lane.shape.index)->HasLanded(epoch_, next);
  }
  const char* buffer = lane.receives.Peek();
  if (buffer == nullptr || !lane.shape.Carries(kControl)) return false;
  const auto header = FieldAt<Header>(buffer, 0);
  return header.length != 0 && header.epoch == epoch_ &&
         header.sequence == next;
}

void Channel::CheckForStalls() {
  if (!running()) return;
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    const SendQueue& sends = lane->sends;
    const bool sending = HasStalled(
        lane->send_stall, sends.awaits_completion() || sends.has_queued(),
        sends.completed());
    const bool receiving = HasStalled(
        lane->receive_stall,
        lane->promised > lane->arrived || NextMessageHasLanded(*lane) ||
            refused_receives_ == lane.get() || refused_payload_ == lane.get(),
        static_cast<uint32_t>(lane->arrived));
    if (!sending && !receiving) continue;
    return Fail(
        absl::DeadlineExceededError(absl::StrCat(
            "no ", sending ? "send" : "receive", " that was due on the lane ",
            lane->shape.Name(), " completed within stall_timeout (",
            absl::FormatDuration(core_.options.stall_timeout), ")")),
        blocked ? FaultSide::kLocal : FaultSide::kPeer);
  }
}

void Channel::BeginClose() {
  closing_ = winding_down_ = true;
  if (peer_->sending == this) peer_->sending = nullptr;
  Wake();
}

// Each end says goodbye when all that it sent has arrived, and has finished
// when it has all that came before the other's goodbye.
void Channel::AdvanceClose() {
  const auto all_lanes = [this](auto holds) {
    return std::all_of(lanes_.begin(), lanes_.end(), holds);
  };
  if (goodbye_received_ && !peer_finished_ &&
      all_lanes([](auto& lane) { return lane->arrived >= lane->promised; })) {
    peer_finished_ = core_.manager_has_news = true;
    if (peer_->sending == this) peer_->sending = nullptr;
    AbandonOffers();
    link_.PeerClosing();
  }
  if (!closing_ || !controls_.empty()) return;

  if (goodbye_queued_) {
    const SendQueue& control = lane(kControl).sends;
    if (peer_finished_ && !control.awaits_completion() &&
        !control.has_queued()) {
      FinishClose();
    }
    return;
  }
  bool settled = offers_.empty() && incoming_.empty();
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    SendQueue& sends = lane->sends;
    // The goodbye itself confirms the control messages before it.
    if (!sends.has_unconfirmed() ||
        lane->shape.purposes == LaneOptions::kCredit) {
      continue;
    }
    settled = false;
    if (running() && !sends.awaits_completion() && !sends.has_queued()) {
      SubmitMarker(*lane, NewRequest());
    }
  }
  if (!settled) return;
  goodbye_queued_ = true;
  QueueControl(NewRequest(), WireKind::kGoodbye, 0, {});
}

void Channel::FinishClose() {
  close_finished_ = core_.manager_has_news = true;
  link_.CloseFinished();
}

}  // namespace faultline::internal
