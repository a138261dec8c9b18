#include "transport/connection/connection.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/connection_table.h"
#include "transport/device/leak.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

constexpr int kMaxReadDepth = 16;

absl::Status OutOfTime() {
  return absl::DeadlineExceededError("the graceful close ran out of time");
}

}  // namespace

Connection::Connection(ConnectionTable& table, uint64_t id,
                       const Request& request)
    : EventHandler(*table.env().loop),
      table_(table),
      env_(table.env()),
      id_(id),
      endpoint_(request.endpoint),
      counters_(request.counters),
      port_(request.port),
      owned_(table, *this) {}

Connection::~Connection() {
  if (channel_ != nullptr) LeakOnPurpose(channel_.release());
}

absl::Status Connection::Admit(Request request) {
  absl::StatusOr<Admission> admission =
      table_.data_plane().Admit(*this, request.introduction);
  if (!admission.ok()) return admission.status();
  channel_ = std::move(admission->channel);
  parameters_ = std::move(admission->parameters);

  const ibv_device_attr& attr = device().attr();
  qps_ = std::make_shared<QueuePairs>(QueuePairs{
      .verbs = env_.verbs,
      .platform = env_.platform,
      .options = env_.network,
      .quirks = device().quirks(),
      .context = device().context(),
      .pd = device().pd(),
      .port = port_.number,
      .peer = request.peer,
      .bootstrap = request.bootstrap,
      .read_depth = static_cast<uint8_t>(std::min(
          {attr.max_qp_rd_atom, attr.max_qp_init_rd_atom, kMaxReadDepth}))});
  for (QpSpec& spec : admission->lanes) {
    owned_.Plan(*qps_, std::move(spec), request.spares);
  }
  Call(WorkKind::kSetUp, &QueuePairs::Prepare);
  return absl::OkStatus();
}

void Connection::Activate(const PortAddress& peer, uint8_t peer_read_depth,
                          absl::Span<const RemoteLane> lanes,
                          const Agreement& agreement) {
  assert(set_up_ == SetUp::kPrepared && lanes.size() == qps_->lanes.size());
  if (!cause_.ok()) return;
  absl::Status configured = channel_->Configure(agreement);
  if (!configured.ok()) return Fail(std::move(configured), FaultSide::kPeer);
  if (origin_.has_value()) table_.CountExposed(*origin_, 1);
  peer_identity_ = {agreement.peer_instance, agreement.peer_endpoint};
  qps_->peer = peer;
  path_mtu_ = qps_->PathMtu();
  qps_->read_depth = std::min(qps_->read_depth, peer_read_depth);
  for (size_t i = 0; i < lanes.size(); ++i) {
    QueuePairs::Lane& lane = qps_->lanes[i];
    lane.peer_qp_number = lanes[i].qp_number;
    lane.first_send_psn = lane.next_send_psn = lanes[i].send_psn;
    lane.first_receive_psn = lane.next_receive_psn = lanes[i].receive_psn;
    if (owned_.uses_srq(i)) ++last_wqe_events_due_;
  }
  set_up_ = SetUp::kActivating;
  Call(WorkKind::kSetUp, &QueuePairs::Activate);
}

uint8_t Connection::rail_ports() const { return table_.rail_ports(); }

void Connection::Start() {
  assert(set_up_ == SetUp::kActive && !started_);
  started_ = true;
  channel_->Start();
  if (state_ != ConnectionState::kConnecting || !cause_.ok()) return;
  keepalive_.Start(env_.options, Now(), channel_->Activity());
  MoveTo(ConnectionState::kReady);
}

void Connection::Probe() {
  if (state_ > ConnectionState::kReady || !cause_.ok()) return;
  counters_->keepalive_probes.Add();
  channel_->SendProbe();
}

void Connection::Established() {
  if (set_up_ != SetUp::kActive || started_) return;
  if (owner_ != nullptr) owner_->PeerIsReady(*this);
  if (started_ || state_ < ConnectionState::kDraining) return;
  // Nobody is left to announce it, but the peer's sends are done all the same.
  started_ = true;
  channel_->StartOrphaned();
}

void Connection::PathProven() {
  path_proven_ = true;
  WakeOwner();
}

void Connection::Fail(absl::Status cause, FaultSide side, Evidence evidence) {
  const bool counts = cause_.ok() ? state_ < ConnectionState::kDraining
                                  : evidence > evidence_ && !concluded();
  if (counts) SetCause(std::move(cause), side, evidence);
}

void Connection::Explain(absl::Status cause, FaultSide side) {
  if (!cause_.ok()) Fail(std::move(cause), side, Evidence::kCause);
}

void Connection::SetCause(absl::Status cause, FaultSide side,
                          Evidence evidence) {
  cause_ = cause.ok() ? absl::UnknownError("no cause given") : std::move(cause);
  fault_side_ = side;
  evidence_ = evidence;
  if (side == FaultSide::kPeer && !port_.usable()) {
    fault_side_ = FaultSide::kLocal;
    cause_ = Annotate(cause_, absl::StrCat(Where(), " is down"));
  }
  Wake();
}

void Connection::HandleEvent(const ibv_qp* qp, ibv_event_type type) {
  // Before that, a late event costs only an attempt, which the peer never uses.
  const bool in_use =
      set_up_ == SetUp::kActive && state_ < ConnectionState::kDraining;
  if (in_use && owned_.IsRearmedAndWell(qp)) return;
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    --last_wqe_events_due_;
    return Wake();
  }
  const bool fatal = type == IBV_EVENT_QP_FATAL;
  // The other two are raised by a request that the peer should not have sent.
  Fail(absl::AbortedError(absl::StrCat(Where(), ": async event IBV_EVENT_",
                                       kEventNames.Name(type))),
       fatal ? FaultSide::kLocal : FaultSide::kPeer,
       fatal ? Evidence::kEvent : Evidence::kCause);
}

void Connection::Step() {
  FailOverdueRequests();
  switch (state_) {
    case ConnectionState::kConnecting:
      return StepConnecting();
    case ConnectionState::kReady:
      return StepReady();
    case ConnectionState::kClosing:
      return StepClosing();
    case ConnectionState::kDraining:
      return StepDraining();
    case ConnectionState::kResetting:
      return StepResetting();
    case ConnectionState::kDestroying:
    case ConnectionState::kPoisoned:
      return StepDestroying();
    case ConnectionState::kGone:
      // May destroy this.
      return table_.Remove(id_);
  }
}

void Connection::StepConnecting() {
  if (!cause_.ok()) return StopTraffic();
  const std::optional<absl::Status> result = TakeResult();
  if (!result.has_value()) return;
  if (!result->ok()) {
    // The kernel says these when it cannot resolve the peer's address.
    const int error = VerbErrno(*result);
    const bool unreachable =
        set_up_ == SetUp::kActivating &&
        (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH);
    return Fail(Annotate(*result, Where()),
                unreachable ? FaultSide::kPeer : FaultSide::kLocal);
  }
  if (set_up_ == SetUp::kPreparing) {
    FinishPreparing();
  } else {
    set_up_ = SetUp::kActive;
  }
  WakeOwner();
}

void Connection::FinishPreparing() {
  port_.set_usable(true);
  std::vector<LaneQp> lanes;
  for (const QueuePairs::Lane& lane : qps_->lanes) {
    lanes.push_back({.qp = lane.qp, .cap = lane.granted});
  }
  const absl::Status posted = channel_->Prepost(lanes);
  if (!posted.ok()) return Fail(Annotate(posted, Where()), FaultSide::kLocal);
  set_up_ = SetUp::kPrepared;
}

void Connection::StepReady() {
  if (!cause_.ok() || (closed() && *close_deadline_ <= Now())) {
    return StopTraffic();
  }
  if (closed()) {
    MoveTo(ConnectionState::kClosing);
    return channel_->BeginClose();
  }
  if (!Reached(keepalive_.next_check())) return;
  const Keepalive::Verdict verdict =
      keepalive_.Check(env_.options, Now(), channel_->Activity());
  WakeAt(keepalive_.next_check());
  if (verdict == Keepalive::Verdict::kProbe) Probe();
  if (verdict == Keepalive::Verdict::kDead) {
    Fail(absl::UnavailableError(
             absl::StrCat("a keepalive probe had no answer in ",
                          absl::FormatDuration(env_.options.keepalive_timeout),
                          channel_->blocked() ? kPostsAreRefused : "")),
         channel_->blocked() ? FaultSide::kLocal : FaultSide::kPeer);
  }
}

void Connection::MoveTo(ConnectionState state) {
  assert(MayFollow(state_, state));
  if (state_ == ConnectionState::kPoisoned) {
    env_.counters->poisoned_connections.Add(-1);
  }
  if (state == ConnectionState::kPoisoned) {
    env_.counters->poisoned_connections.Add();
  }
  if (state_ == ConnectionState::kDraining) table_.NoteDrained();
  state_ = state;
  // The owner goes first, since it may ask for the QPs to be re-armed.
  WakeOwner();
  Wake();
}

void Connection::Call(WorkKind kind, absl::Status (QueuePairs::*method)()) {
  assert(result_ == nullptr);
  result_ = std::make_shared<absl::Status>();
  RunBlocking(kind, [qps = qps_, method, result = result_] {
    *result = ((*qps).*method)();
  });
}

std::optional<absl::Status> Connection::TakeResult() {
  if (blocked() || result_ == nullptr) return std::nullopt;
  if (set_up_ == SetUp::kPreparing) owned_.AdoptNew(*qps_);
  return *std::exchange(result_, nullptr);
}

std::string Connection::Where() const {
  return absl::StrCat(device().name(), " port ", port_.number);
}

// From here on: teardown. Every wait has a deadline, since a flush, an event or
// a call's return may never come.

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
    table_.CountExposed(*std::exchange(origin_, std::nullopt), -1);
  }
  WakeOwner();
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
  assert(!concluded());
  carried_traffic_ = started_ && channel_->Activity() != 0;
  deadline_ = Now() + env_.options.destroy_timeout;
  MoveTo(ConnectionState::kDraining);
  if (goodbye_done_) cause_ = absl::OkStatus();
  if (set_up_ < SetUp::kActivating) settlement_.NeverExposed();
  results_due_ = Now() + channel_->Stop();
}

bool Connection::Settle() {
  if (owned_.fenced()) settlement_.Fenced();
  const Settlement::Step step = settlement_.Next();
  if (step == Settlement::Step::kWait) return !settlement_.collecting();
  if (step == Settlement::Step::kConclude) {
    Conclude();
  } else {
    channel_->Collect(step == Settlement::Step::kCollectLast);
  }
  return false;
}

absl::Status Connection::FinalStatus() const {
  return goodbye_done_ || !cause_.ok()
             ? cause_
             : absl::CancelledError("the endpoint was closed");
}

// A driver that is slow to stop a QP must not hold up an operation's timeout.
void Connection::FailOverdueRequests() {
  if (concluded() || !Reached(results_due_)) return;
  results_due_ = absl::InfiniteFuture();
  channel_->FailRequests(FinalStatus());
}

void Connection::Conclude() {
  channel_->Conclude(FinalStatus());
  // The owner goes first, since it may ask for the QPs to be re-armed.
  WakeOwner();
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
  if (rearm_ && owned_.fenced() && !device().fate()->dead) {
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
    owned_.NoteHalted(*qps_);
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
  spares_ = owned_.MakeSpares(*qps_);
  Finish();
}

void Connection::StepDestroying() {
  const bool may_release = !blocked() && qps_ != nullptr;
  if (may_release) owned_.NoteHalted(*qps_);
  if (!Settle()) return;
  if (may_release) {
    TakeResult();
    RetireIdentities();
    qps_ = nullptr;
    owned_.Destroy();
  }
  if (qps_ == nullptr && !owned_.with_reaper()) {
    if (state_ == ConnectionState::kPoisoned) {
      MoveTo(ConnectionState::kDestroying);
    }
    return Finish();
  }
  if (state_ == ConnectionState::kPoisoned) return;

  absl::Status poison = owned_.DestroyError();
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
  if (set_up_ >= SetUp::kActivating)
    owned_.RetireIdentities(*qps_, goodbye_done_);
}

void Connection::Finish() {
  assert(fenced() && concluded());
  channel_->Quiesced();
  channel_ = nullptr;
  owned_.Clear();
  qps_ = nullptr;
  port_.device = nullptr;
  MoveTo(ConnectionState::kGone);
}

}  // namespace faultline::internal
