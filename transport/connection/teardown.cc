// Connection, from a close or a failure until it is gone. Every wait here has a
// deadline, since a flush, an event or a call's return may never come.
#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/connection.h"
#include "transport/connection/registry.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

absl::Status OutOfTime() {
  return absl::DeadlineExceededError("the graceful close ran out of time");
}

}  // namespace

void Connection::Close(absl::Time deadline) {
  if (state_ >= ConnectionState::kDraining) return;
  close_deadline_ = std::min(deadline, close_deadline_.value_or(deadline));
  Wake();
}

void Connection::PeerClosing() {
  if (state_ == ConnectionState::kConnecting) {
    return Fail(absl::AbortedError("the peer closed during the handshake"),
                FaultSide::kPeer);
  }
  if (!closed()) Close(Now() + env_.options.close_timeout);
}

void Connection::CloseFinished() {
  if (state_ != ConnectionState::kClosing) return;
  goodbye_done_ = true;
  Wake();
}

void Connection::Drained() {
  if (!std::exchange(flushed_, true)) Wake();
}

void Connection::Collected() {
  settlement_.Collected();
  if (fenced() && origin_.has_value()) {
    registry_.CountExposed(*std::exchange(origin_, std::nullopt), -1);
  }
  if (owner_ != nullptr) owner_->Wake();
  Wake();
}

void Connection::ConcludeNow() {
  if (state_ == ConnectionState::kClosing && !goodbye_done_) {
    Fail(OutOfTime(), FaultSide::kPeer);
  } else if (state_ == ConnectionState::kConnecting) {
    Fail(absl::CancelledError("the context was closed"), FaultSide::kNone);
  }
  if (state_ < ConnectionState::kDraining) StopTraffic();
  if (settlement_.ConcludeNow()) Conclude();
}

void Connection::StopNow(absl::Status cause, FaultSide side) {
  Fail(std::move(cause), side);
  if (state_ < ConnectionState::kDraining) StopTraffic();
}

void Connection::DeviceDown(absl::Status cause) {
  StopNow(std::move(cause), FaultSide::kLocal);
  last_wqe_events_due_ = 0;
  Drained();
}

void Connection::StepClosing() {
  if (!goodbye_done_ && cause_.ok()) {
    if (!Reached(*close_deadline_)) return;
    Fail(OutOfTime(), FaultSide::kPeer);
  }
  StopTraffic();
}

void Connection::StopTraffic() {
  carried_traffic_ = started_ && traffic_->Activity() != 0;
  deadline_ = Now() + env_.options.destroy_timeout;
  MoveTo(ConnectionState::kDraining);
  if (goodbye_done_) cause_ = absl::OkStatus();
  if (set_up_ < SetUp::kActivating) settlement_.NeverExposed();
  results_due_ = Now() + traffic_->Stop();
}

void Connection::NoteHalted() {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    lanes_[i].fenced |= qps_->lanes[i].halted;
  }
}

bool Connection::Settle() {
  if (std::ranges::all_of(lanes_, &Lane::fenced)) settlement_.Fenced();
  const Settlement::Step step = settlement_.Next();
  if (step == Settlement::Step::kWait) return !settlement_.collecting();
  if (step == Settlement::Step::kConclude) {
    Conclude();
  } else {
    traffic_->Collect(step == Settlement::Step::kCollectLast);
  }
  return false;
}

absl::Status Connection::Verdict() const {
  return goodbye_done_ || !cause_.ok()
             ? cause_
             : absl::CancelledError("the endpoint was closed");
}

// A driver that is slow to stop a QP must not hold up an operation's timeout.
void Connection::FailOverdueRequests() {
  if (concluded() || !Reached(results_due_)) return;
  results_due_ = absl::InfiniteFuture();
  traffic_->FailRequests(Verdict());
}

void Connection::Conclude() {
  traffic_->Conclude(Verdict());
  // The owner goes first, since it may ask for the QPs to be re-armed.
  if (owner_ != nullptr) owner_->Wake();
  Wake();
}

void Connection::StepDraining() {
  if (drain_ != Drain::kOver) {
    if (!DrainIsOver() && !Reached(deadline_)) return;
    drain_ = Drain::kOver;
    settlement_.Drained();
    if (blocked()) settlement_.GiveUp();
  }
  if (!Settle()) return;
  deadline_ = Now() + env_.options.destroy_timeout;
  if (rearm_ && std::ranges::all_of(lanes_, &Lane::fenced) &&
      !device().fate()->dead) {
    RetireIdentities();
    MoveTo(ConnectionState::kResetting);
    Call(WorkKind::kTeardown, &QueuePairs::Reset);
  } else {
    MoveTo(ConnectionState::kDestroying);
  }
}

bool Connection::DrainIsOver() {
  if (blocked()) return false;
  const std::optional<absl::Status> result = TakeResult();
  // A QP that never left INIT has nothing in flight.
  if (set_up_ < SetUp::kActivating || device().fate()->dead) return true;
  if (drain_ == Drain::kNotBegun) {
    drain_ = Drain::kHalting;
    Call(WorkKind::kTeardown, &QueuePairs::Halt);
    return false;
  }
  if (drain_ == Drain::kHalting) {
    drain_ = Drain::kFlushing;
    NoteHalted();
    deadline_ = Now() + env_.options.drain_timeout;
    if (!result->ok()) {
      env_.Log(LogLevel::kWarning, Annotate(*result, Where()).message());
    }
  }
  return flushed_ && last_wqe_events_due_ <= 0;
}

void Connection::StepResetting() {
  if (blocked() && !Reached(deadline_)) return;
  const std::optional<absl::Status> result = TakeResult();
  if (!result.has_value() || !result->ok() || !rearm_) {
    return MoveTo(ConnectionState::kDestroying);
  }
  for (size_t i = 0; i < lanes_.size(); ++i) {
    registry_.RouteEvents(lanes_[i].qp.get(), nullptr);
    retired_.StartExpiry(lanes_[i].retired_slot);
    spares_.push_back({.qp = std::move(lanes_[i].qp),
                       .request = qps_->lanes[i].request,
                       .granted = qps_->lanes[i].granted});
  }
  Finish();
}

void Connection::StepDestroying() {
  const bool may_release = !blocked() && qps_ != nullptr;
  if (may_release) NoteHalted();
  if (!Settle()) return;
  if (may_release) ReleaseQps();
  if (qps_ == nullptr && qps_with_reaper_ == 0) {
    if (state_ == ConnectionState::kPoisoned) {
      MoveTo(ConnectionState::kDestroying);
    }
    return Finish();
  }
  if (state_ == ConnectionState::kPoisoned) return;

  absl::Status poison;
  for (const Lane& lane : lanes_) poison.Update(lane.refusal);
  if (poison.ok()) {
    if (!Reached(deadline_)) return;
    poison = absl::DeadlineExceededError(
        absl::StrCat(Where(), ": a call on a QP has not returned in ",
                     absl::FormatDuration(env_.options.destroy_timeout)));
  }
  settlement_.GiveUp();
  MoveTo(ConnectionState::kPoisoned);
  env_.Log(LogLevel::kError,
           absl::StrCat("a connection is poisoned, and keeps its buffers: ",
                        poison.message()));
  if (env_.hooks.on_poisoned) env_.hooks.on_poisoned(poison);
}

void Connection::RetireIdentities() {
  if (set_up_ < SetUp::kActivating || identities_retired_) return;
  identities_retired_ = true;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    const QueuePairs::Lane& lane = qps_->lanes[i];
    const bool exact = goodbye_done_ && lane.next_psns_known;
    retired_.Retire(
        lanes_[i].retired_slot, lane.qp->qp_num,
        PsnWindow::InFlight(lane.first_send_psn, lane.next_send_psn, exact),
        PsnWindow::InFlight(lane.first_receive_psn, lane.next_receive_psn,
                            exact));
  }
}

void Connection::ReleaseQps() {
  TakeResult();
  RetireIdentities();
  qps_ = nullptr;
  for (Lane& lane : lanes_) {
    if (!lane.qp) continue;
    ++qps_with_reaper_;
    registry_.RouteEvents(lane.qp.get(), nullptr);
    lane.qp.resource()->Observe([this, &lane](const absl::Status& status) {
      lane.refusal = status;
      if (status.ok()) {
        --qps_with_reaper_;
        lane.fenced = true;
        retired_.StartExpiry(lane.retired_slot);
      }
      Wake();
    });
    lane.qp.reset();
  }
}

void Connection::Finish() {
  assert(fenced() && concluded());
  traffic_->Quiesced();
  traffic_ = nullptr;
  lanes_.clear();
  qps_ = nullptr;
  port_.device = nullptr;
  MoveTo(ConnectionState::kGone);
}

}  // namespace faultline::internal
