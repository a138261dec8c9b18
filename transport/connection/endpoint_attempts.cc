// EndpointControl while it is connecting or reconnecting.
#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/directory.h"
#include "transport/connection/endpoint_control.h"
#include "transport/handshake/wire.h"

namespace faultline::internal {
namespace {

constexpr absl::Duration kFencePause = absl::Milliseconds(5);

AttemptFailure CrossedConnect() {
  return {.cause = absl::AlreadyExistsError(
              "the two contexts have another endpoint under way"),
          .vague = true};
}

absl::Status GivenUpByPeer() {
  return absl::AbortedError("the peer has given this connection up");
}

}  // namespace

void EndpointControl::Carry(HandshakeChannel channel) {
  std::optional<Offer> offer;
  if (channel.initiator) offer = NextOffer();
  attempt_ = std::make_unique<Attempt>(
      env_, directory_.self(),
      std::make_unique<Wire>(env_, std::move(channel.send)), std::move(offer),
      plan_.deadline);
}

absl::Status EndpointControl::Deliver(absl::string_view bytes) {
  if (plan_.role != Role::kCarried) {
    return absl::FailedPreconditionError(
        "this endpoint's handshake goes over TCP");
  }
  // The connection can be ready before the last message arrives.
  if (attempt_ == nullptr) return absl::OkStatus();
  Wake();
  return attempt_->wire().Deliver(bytes);
}

void EndpointControl::Answer(std::unique_ptr<Attempt> attempt) {
  if (info_.state == EndpointState::kReady) {
    connection_->StopNow(GivenUpByPeer(), FaultSide::kPeer);
  } else {
    DropAttempt(GivenUpByPeer());
  }
  attempt_number_ = attempt->offer().attempt;
  attempt_ = std::move(attempt);
  attempt_->wire().Await(*this);
  Wake();
}

bool EndpointControl::TakesAnotherAttempt() const {
  if (closing() || last_word_.has_value()) return false;
  return info_.state != EndpointState::kReady ||
         (env_.options.reconnect_timeout > absl::ZeroDuration() &&
          !connection_->closed());
}

void EndpointControl::Supersede() {
  if (info_.state == EndpointState::kReady) {
    return connection_->Fail(GivenUpByPeer(), FaultSide::kPeer);
  }
  const absl::Status cause = info_.status.ok() ? GivenUpByPeer() : info_.status;
  if (attempt_ != nullptr) attempt_->Abort({.cause = cause});
  DropAttempt(cause);
  last_word_ = {.cause = cause};
  Wake();
}

void EndpointControl::DropAttempt(const absl::Status& cause) {
  const bool peer_may_be_ready =
      attempt_ != nullptr && connection_ != nullptr &&
      connection_->set_up() == Connection::SetUp::kActive;
  if (!peer_may_be_ready) return LetGoOfConnection(cause);
  assert(previous_ == nullptr);
  attempt_ = nullptr;
  previous_ = std::move(connection_);
  previous_->StopNow(cause, FaultSide::kPeer);
}

void EndpointControl::Yield() {
  if (attempt_ == nullptr) return;
  attempt_->Abort(CrossedConnect());
  Wake();
}

void EndpointControl::StepConnecting() {
  if (closing()) {
    return End(EndpointState::kClosed, absl::OkStatus(), FaultSide::kNone);
  }
  if (attempt_ != nullptr) return AdvanceAttempt();
  if (awaits_previous()) return;
  if (last_word_.has_value()) {
    return End(EndpointState::kFailed, last_word_->cause, last_word_->side);
  }
  if (JoinSharedEndpoint()) return;
  if (Reached(plan_.deadline)) return GiveUp();
  if (plan_.role == Role::kDialer && !blocked() && Reached(retry_at_)) Dial();
}

bool EndpointControl::JoinSharedEndpoint() {
  if (!plan_.shared || plan_.announced || !peer_instance_.has_value()) {
    return false;
  }
  EndpointControl* const holder = directory_.SharedWith(*peer_instance_);
  if (holder == nullptr || holder->state() != EndpointState::kReady) {
    return false;
  }
  Yield();
  TellWaiters(holder->id());
  End(EndpointState::kClosed, absl::OkStatus(), FaultSide::kNone);
  directory_.NoteAddress(plan_.address, *holder);
  return true;
}

Offer EndpointControl::NextOffer() {
  Offer offer;
  offer.endpoint = static_cast<uint64_t>(id_);
  offer.attempt = ++attempt_number_;
  offer.shared = plan_.shared;
  offer.reconnecting = info_.state == EndpointState::kReconnecting;
  // Like ports first (0-0, 1-1), and then the crossed pairs.
  const auto ports = static_cast<uint32_t>(
      std::max<size_t>(directory_.registry().devices().Ports().size(), 1));
  offer.port_turn = port_turn_ % ports + port_turn_ / ports;
  offer.greeting = plan_.greeting;
  return offer;
}

void EndpointControl::Dial() {
  absl::StatusOr<int> stream = -1;
  if (resolved_ == nullptr) {
    stream = env_.platform.Connect(plan_.address);
    if (absl::IsInvalidArgument(stream.status())) {
      resolved_ = std::make_shared<absl::StatusOr<std::string>>();
      return RunBlocking(
          WorkKind::kSetUp,
          [&platform = env_.platform, address = plan_.address,
           out = resolved_] { *out = platform.Resolve(address); });
    }
  } else if (resolved_->ok()) {
    stream = env_.platform.Connect(**resolved_);
  } else {
    stream = std::exchange(resolved_, nullptr)->status();
  }
  if (!stream.ok()) {
    return AttemptFailed({.cause = stream.status(), .vague = true});
  }
  attempt_ = std::make_unique<Attempt>(
      env_, directory_.self(), std::make_unique<Wire>(env_, *stream),
      NextOffer(),
      std::min(plan_.deadline, Now() + env_.options.handshake_timeout));
  AdvanceAttempt();
}

void EndpointControl::AdvanceAttempt() {
  switch (attempt_->Advance(*this)) {
    case Attempt::Progress::kWaiting:
      return;
    case Attempt::Progress::kNeedsConnection:
      return ProvideConnection();
    case Attempt::Progress::kDone:
      return BecomeReady();
    case Attempt::Progress::kFailed:
      return AttemptFailed(attempt_->failure());
  }
}

void EndpointControl::ProvideConnection() {
  if (plan_.shared && plan_.role == Role::kDialer) {
    peer_instance_ = attempt_->peer_instance();
    if (JoinSharedEndpoint()) return;
    if (!directory_.Claim(*peer_instance_, *this)) return Yield();
  }
  if (!EarlierQpsAreFenced()) return;

  const std::vector<LocalPort> ports = directory_.registry().devices().Ports();
  absl::StatusOr<std::shared_ptr<Connection>> admitted =
      absl::UnavailableError("no RDMA device is up");
  if (!ports.empty()) {
    const Offer& offer = attempt_->offer();
    const bool dialer = attempt_->dialer();
    admitted = directory_.registry().Admit(
        {.port = ports[(dialer ? port_turn_ : offer.port_turn) % ports.size()],
         .endpoint = id_,
         .counters = counters_,
         .introduction = attempt_->peer_introduction(),
         .peer = dialer ? std::nullopt : std::optional(offer.side.address),
         .bootstrap = attempt_->wire().Ends(),
         .spares =
             previous_ ? previous_->TakeSpares() : std::vector<SpareQp>()});
  }
  if (!admitted.ok()) {
    attempt_->Abort(
        {.cause = admitted.status(),
         .side = FaultSide::kLocal,
         .attempts = AttemptsWorth(admitted.status(), ports.size())});
    return Wake();
  }
  LetGoOfPrevious();
  connection_ = *std::move(admitted);
  connection_->set_owner(this);
  if (plan_.origin.has_value()) connection_->set_origin(*plan_.origin);
  if (!attempt_->dialer()) greeting_ = attempt_->offer().greeting;
  attempt_->Attach(*connection_, ports.size());
}

// A write that is still in the fabric must not land after one of the new
// connection. The dialer's earlier connection may have been another endpoint's
// here, and that one wakes nobody.
bool EndpointControl::EarlierQpsAreFenced() {
  if (previous_ != nullptr &&
      (previous_->state() <= ConnectionState::kResetting ||
       !previous_->concluded() || !previous_->fenced())) {
    return false;
  }
  if (!attempt_->offer().reconnecting || !plan_.origin.has_value() ||
      !directory_.registry().IsExposedTo(*plan_.origin)) {
    return true;
  }
  WakeAt(Now() + kFencePause);
  return false;
}

void EndpointControl::AttemptFailed(AttemptFailure failure) {
  DropAttempt(failure.cause);
  directory_.registry().devices().Suspect(failure.cause);
  ++failed_attempts_;
  if (!failure.vague || failure.side == FaultSide::kLocal) ++port_turn_;
  const bool reconnecting = info_.state == EndpointState::kReconnecting;
  // While reconnecting, any other refusal may be part of the outage.
  const bool hopeless = (!reconnecting || absl::IsCancelled(failure.cause)) &&
                        failure.attempts != 0 &&
                        ++lasting_failures_ >= failure.attempts;
  if (first_failure_.cause.ok() || hopeless ||
      (first_failure_.vague && !failure.vague)) {
    first_failure_ = std::move(failure);
  }

  if (plan_.role == Role::kAcceptor && !reconnecting) {
    // Nobody has heard of it, and the dialer's next attempt makes another.
    directory_.Unlist(*this);
    last_word_ = first_failure_;
    return Wake();
  }
  if (hopeless || plan_.role == Role::kCarried) {
    plan_.deadline = absl::InfinitePast();
    return Wake();
  }
  if (plan_.role == Role::kDialer) {
    if (!reconnecting) directory_.Unclaim(*this);
    counters_->connect_retries.Add();
    env_.counters->connect_retries.Add();
    // From half the pause to all of it, so that peers do not retry in step.
    const auto share = static_cast<int64_t>(128 + env_.platform.Random() % 128);
    retry_at_ = Now() + backoff_.Next() * share / 256;
  }
  Wake();
}

}  // namespace faultline::internal
