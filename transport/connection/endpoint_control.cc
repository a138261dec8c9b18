// EndpointControl's states, and what it tells the user. Its attempts to connect
// are in endpoint_attempts.cc.
#include "transport/connection/endpoint_control.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/directory.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// After a connection that fails sooner than this, the next one waits longer and
// takes another path.
constexpr absl::Duration kHealthyConnectionAge = absl::Seconds(20);

absl::Status Closed() {
  return absl::CancelledError("the endpoint was closed");
}

}  // namespace

EndpointControl::EndpointControl(Directory& directory, EndpointId id, Plan plan)
    : ConnectionOwner(*directory.env().loop),
      directory_(directory),
      env_(directory.env()),
      id_(id),
      plan_(std::move(plan)),
      counters_(std::make_shared<EndpointCounters>()) {
  info_.accepted = plan_.role == Role::kAcceptor;
  info_.peer_address = plan_.address;
  env_.counters->live_endpoints.Add();
  Wake();
}

EndpointControl::~EndpointControl() {
  if (connection_ != nullptr) connection_->set_owner(nullptr);
  LetGoOfPrevious();
}

void EndpointControl::LetGoOfPrevious() {
  if (previous_ == nullptr) return;
  previous_->set_owner(nullptr);
  previous_->set_rearm(false);
  std::exchange(previous_, nullptr)->TakeSpares();
}

void EndpointControl::Log(LogLevel level, absl::string_view message) {
  if (info_.accepted) return directory_.accepted_log().Log(level, message);
  env_.Log(level, message);
}

void EndpointControl::Probe() {
  if (info_.state == EndpointState::kReady) connection_->Probe();
}

void EndpointControl::Close(absl::Time deadline) {
  close_deadline_ = std::min(deadline, close_deadline_.value_or(deadline));
  Wake();
}

void EndpointControl::AddWaiter(Waiter waiter) {
  if (info_.state == EndpointState::kReady) return waiter(id_);
  waiters_.push_back(std::move(waiter));
}

void EndpointControl::Step() {
  switch (info_.state) {
    case EndpointState::kConnecting:
    case EndpointState::kReconnecting:
      return StepConnecting();
    case EndpointState::kReady:
      return StepConnected();
    case EndpointState::kClosing:
      return StepClosing();
    case EndpointState::kClosed:
    case EndpointState::kFailed:
      // Destroys this.
      return directory_.Remove(id_);
  }
}

void EndpointControl::StepConnected() {
  if (closing()) connection_->Close(*close_deadline_);
  if (closing() || connection_->closed()) {
    if (attempt_ != nullptr) {
      std::exchange(attempt_, nullptr)->Abort({.cause = Closed()});
    }
    directory_.Unlist(*this);
    Announce(EndpointState::kClosing);
    return Wake();
  }
  if (connection_->concluded()) return ConnectionFailed();
  // The dialer's next attempt waits here until then.
  if (attempt_ != nullptr &&
      attempt_->Advance(*this) == Attempt::Progress::kFailed) {
    attempt_ = nullptr;
  }
}

void EndpointControl::StepClosing() {
  if (closing()) connection_->Close(*close_deadline_);
  if (!connection_->concluded()) return;
  const absl::Status cause = connection_->cause();
  if (!cause.ok()) {
    Log(LogLevel::kWarning, absl::StrCat("closing the connection to ",
                                         plan_.address, ": ", cause.message()));
  }
  End(EndpointState::kClosed, cause,
      cause.ok() ? FaultSide::kNone : connection_->fault_side());
}

// One end is ready before the other, so the peer's sends can be done even
// if this end has given the attempt up. The user must then hear of the
// connection, and of its failure, to get those messages.
void EndpointControl::PeerIsReady(Connection& connection) {
  if (closing() || info_.state == EndpointState::kClosed ||
      info_.state == EndpointState::kFailed) {
    return;
  }
  if (&connection == previous_.get()) {
    assert(connection_ == nullptr);
    connection_ = std::move(previous_);
    BecomeReady();
  } else if (attempt_ != nullptr && attempt_->peer_may_be_ready()) {
    BecomeReady();
  }
}

void EndpointControl::BecomeReady() {
  if (attempt_ != nullptr && attempt_->attached()) attempt_ = nullptr;
  connection_->Start();
  info_.greeting = greeting_;
  ready_at_ = Now();
  first_failure_ = {};
  failed_attempts_ = lasting_failures_ = 0;

  info_.status = absl::OkStatus();
  info_.fault_side = FaultSide::kNone;
  info_.device = connection_->device().name();
  info_.port = connection_->port().number;
  info_.mtu = MtuBytes(connection_->path_mtu());
  counters_->connections_established.Add();
  env_.counters->connections_established.Add();
  if (++info_.generation > 1) {
    env_.counters->reconnects.Add();
    Log(LogLevel::kInfo,
        absl::StrCat("reconnected to ", plan_.address, " over ", info_.device,
                     " port ", info_.port));
  }
  plan_.announced = true;
  Announce(EndpointState::kReady);
  TellWaiters(id_);
  // The connection may have failed already.
  Wake();
}

void EndpointControl::ConnectionFailed() {
  const FaultSide side = connection_->fault_side();
  absl::Status cause = Annotate(connection_->cause(),
                                absl::StrCat("connection to ", plan_.address));
  CountFailure(side);
  Log(LogLevel::kWarning, cause.message());
  const absl::Duration patience = env_.options.reconnect_timeout;
  if (patience == absl::ZeroDuration() || plan_.role == Role::kCarried ||
      last_word_.has_value()) {
    return End(EndpointState::kFailed, std::move(cause), side);
  }

  // New QPs that only ever fail must not keep the endpoint alive for ever.
  if (info_.generation == 1 || connection_->carried_traffic()) {
    plan_.deadline = Now() + patience;
  }
  if (Now() - ready_at_ >= kHealthyConnectionAge) {
    backoff_.Reset();
    port_turn_ = 0;
  } else if (info_.generation > 1) {
    ++port_turn_;
  }
  retry_at_ = Now() + backoff_.Next();
  resolved_ = nullptr;
  previous_ = std::move(connection_);
  previous_->set_rearm(env_.options.rearm_queue_pairs);
  info_.status = std::move(cause);
  info_.fault_side = side;
  Announce(EndpointState::kReconnecting);
  Wake();
}

void EndpointControl::GiveUp() {
  if (first_failure_.cause.ok()) {
    first_failure_.cause = absl::DeadlineExceededError("it ran out of time");
  }
  const bool reconnecting = info_.state == EndpointState::kReconnecting;
  absl::Status status;
  if (reconnecting) {
    status = absl::Status(
        info_.status.code(),
        absl::StrCat(info_.status.message(), "; reconnecting failed: ",
                     first_failure_.cause.message()));
  } else {
    CountFailure(first_failure_.side);
    status = Annotate(first_failure_.cause,
                      absl::StrCat("connecting to ", plan_.address));
  }
  Log(LogLevel::kWarning, absl::StrCat(status.message(), " (", failed_attempts_,
                                       " attempts failed)"));
  End(EndpointState::kFailed, std::move(status),
      reconnecting ? info_.fault_side : first_failure_.side);
}

void EndpointControl::CountFailure(FaultSide side) {
  const bool local = side == FaultSide::kLocal;
  (local ? counters_->local_failures : counters_->peer_failures).Add();
  (local ? env_.counters->local_failures : env_.counters->peer_failures).Add();
}

void EndpointControl::Announce(EndpointState state) {
  info_.state = state;
  if (plan_.announced) {
    directory_.registry().data_plane().EndpointChanged(id_, info_);
  }
}

void EndpointControl::End(EndpointState state, absl::Status status,
                          FaultSide side) {
  const absl::Status cause = status.ok() ? Closed() : status;
  if (attempt_ != nullptr) attempt_->Abort({.cause = cause});
  LetGoOfConnection(cause);
  directory_.Unlist(*this);
  env_.counters->live_endpoints.Add(-1);
  info_.status = std::move(status);
  info_.fault_side = side;
  Announce(state);
  TellWaiters(cause);
  Wake();
}

void EndpointControl::LetGoOfConnection(const absl::Status& cause) {
  attempt_ = nullptr;
  if (connection_ == nullptr) return;
  connection_->set_owner(nullptr);
  if (connection_->cause().ok()) connection_->Fail(cause, FaultSide::kNone);
  connection_ = nullptr;
}

void EndpointControl::TellWaiters(const absl::StatusOr<EndpointId>& result) {
  for (const Waiter& waiter : std::exchange(waiters_, {})) waiter(result);
}

}  // namespace faultline::internal
