// Connection, from a close or a failure until it is gone. Every wait here has a
// deadline, since a flush, an event or a call's return may never come.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/connection.h"
#include "transport/connection/registry.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

void Connection::Close(absl::Time deadline) {
  close_deadline_ = std::min(deadline, close_deadline_.value_or(deadline));
  Wake();
}

void Connection::PeerClosing() {
  if (!closed()) Close(Now() + env_.options.close_timeout);
}

void Connection::CloseFinished() {
  goodbye_done_ = true;
  Wake();
}

void Connection::Drained() {
  flushed_ = true;
  Wake();
}

void Connection::StopNow(absl::Status cause, FaultSide side) {
  if (state_ >= ConnectionState::kDraining) return;
  Fail(std::move(cause), side);
  StopTraffic();
}

void Connection::DeviceDown(absl::Status cause) {
  StopNow(std::move(cause), FaultSide::kLocal);
  last_wqe_events_due_ = 0;
  Drained();
}

void Connection::StepClosing() {
  if (!goodbye_done_ && cause_.ok()) {
    if (!Reached(*close_deadline_)) return;
    Fail(absl::DeadlineExceededError("the graceful close ran out of time"),
         FaultSide::kPeer);
  }
  StopTraffic();
}

void Connection::StopTraffic() {
  carried_traffic_ = state_ != ConnectionState::kConnecting &&
                     traffic_->Activity() != activity_at_start_;
  deadline_ = Now() + env_.options.destroy_timeout;
  MoveTo(ConnectionState::kDraining);
  if (goodbye_done_) cause_ = absl::OkStatus();
  traffic_->Stop(goodbye_done_ || !cause_.ok()
                     ? cause_
                     : absl::CancelledError("the endpoint was closed"));
}

void Connection::StepDraining() {
  if (!DrainIsOver() && !Reached(deadline_)) return;
  deadline_ = Now() + env_.options.destroy_timeout;
  if (rearm_ && drain_ == Drain::kFlushing && !device().fate()->dead) {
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
  if (!result.has_value() || !result->ok()) {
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
  if (!blocked() && qps_ != nullptr) ReleaseQps();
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
        retired_.StartExpiry(lane.retired_slot);
      }
      Wake();
    });
    lane.qp.reset();
  }
}

void Connection::Finish() {
  traffic_->Quiesced();
  traffic_ = nullptr;
  lanes_.clear();
  qps_ = nullptr;
  port_.device = nullptr;
  MoveTo(ConnectionState::kGone);
}

}  // namespace faultline::internal
