#include "transport/connection/connection.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/registry.h"
#include "transport/device/leak.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

constexpr int kMaxReadDepth = 16;

bool SameNeeds(const ibv_qp_init_attr& a, const ibv_qp_init_attr& b) {
  return a.send_cq == b.send_cq && a.recv_cq == b.recv_cq && a.srq == b.srq &&
         std::memcmp(&a.cap, &b.cap, sizeof(a.cap)) == 0;
}

}  // namespace

Connection::Connection(Registry& registry, uint64_t id, LocalPort port,
                       EndpointId endpoint,
                       std::shared_ptr<EndpointCounters> counters)
    : Actor(*registry.env().loop),
      registry_(registry),
      env_(registry.env()),
      id_(id),
      endpoint_(endpoint),
      counters_(std::move(counters)),
      port_(std::move(port)),
      retired_(registry.retired(*port_.device)) {}

Connection::~Connection() {
  if (traffic_ != nullptr) LeakOnPurpose(traffic_.release());
}

absl::Status Connection::Admit(const PeerIntroduction& introduction,
                               const std::optional<PortAddress>& peer,
                               const BootstrapEnds& bootstrap,
                               std::vector<SpareQp> spares) {
  absl::StatusOr<Admission> admission =
      registry_.data_plane().Admit(*this, introduction);
  if (!admission.ok()) return admission.status();
  traffic_ = std::move(admission->traffic);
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
      .peer = peer,
      .bootstrap = bootstrap,
      .read_depth = static_cast<uint8_t>(std::min(
          {attr.max_qp_rd_atom, attr.max_qp_init_rd_atom, kMaxReadDepth}))});
  for (QpSpec& spec : admission->lanes) PlanLane(std::move(spec), spares);
  Call(WorkKind::kSetUp, &QueuePairs::Prepare);
  return absl::OkStatus();
}

void Connection::PlanLane(QpSpec spec, std::vector<SpareQp>& spares) {
  QueuePairs::Lane& plan = qps_->lanes.emplace_back();
  plan.request.qp_type = IBV_QPT_RC;
  plan.request.send_cq = spec.send_cq.get();
  plan.request.recv_cq = spec.recv_cq.get();
  plan.request.srq = spec.srq.get();
  plan.request.cap = spec.cap;
  plan.access = spec.access;
  if (device().attr().atomic_cap == IBV_ATOMIC_NONE) {
    plan.access &= ~unsigned{IBV_ACCESS_REMOTE_ATOMIC};
  }
  plan.service_level =
      static_cast<uint8_t>(spec.service_level < 0 ? env_.network->service_level
                                                  : spec.service_level);

  Lane& lane = lanes_.emplace_back();
  lane.spec = std::move(spec);
  for (SpareQp& spare : spares) {
    if (!spare.qp || !SameNeeds(spare.request, plan.request)) continue;
    lane.qp = std::exchange(spare.qp, {});
    plan.qp = lane.qp.get();
    plan.granted = spare.granted;
    registry_.RouteEvents(plan.qp, this);
    env_.counters->rearmed_queue_pairs.Add();
    break;
  }
}

// A QP is owned from the moment that it exists, so a failure at any later step
// rolls back through the same teardown as a close.
void Connection::AdoptNewQps() {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = lanes_[i];
    ibv_qp* const made = qps_->lanes[i].qp;
    if (made == nullptr || lane.qp) continue;
    lane.qp = device().Adopt(made);
    lane.qp.resource()->Hold(lane.spec.send_cq.resource());
    lane.qp.resource()->Hold(lane.spec.recv_cq.resource());
    lane.qp.resource()->Hold(lane.spec.srq.resource());
    registry_.RouteEvents(made, this);
  }
}

void Connection::Activate(const PortAddress& peer, uint8_t peer_read_depth,
                          absl::Span<const RemoteLane> lanes,
                          const Agreement& agreement) {
  if (!cause_.ok()) return;
  absl::Status configured = traffic_->Configure(agreement);
  if (!configured.ok()) return Fail(std::move(configured), FaultSide::kPeer);
  if (origin_.has_value()) registry_.CountExposed(*origin_, 1);
  qps_->peer = peer;
  path_mtu_ = qps_->PathMtu();
  qps_->read_depth = std::min(qps_->read_depth, peer_read_depth);
  for (size_t i = 0; i < lanes.size(); ++i) {
    QueuePairs::Lane& lane = qps_->lanes[i];
    lane.peer_qp_number = lanes[i].qp_number;
    lane.first_send_psn = lane.next_send_psn = lanes[i].send_psn;
    lane.first_receive_psn = lane.next_receive_psn = lanes[i].receive_psn;
    if (lanes_[i].spec.srq) ++last_wqe_events_due_;
  }
  set_up_ = SetUp::kActivating;
  Call(WorkKind::kSetUp, &QueuePairs::Activate);
}

void Connection::Start() {
  assert(set_up_ == SetUp::kActive && !started_);
  started_ = true;
  traffic_->Start();
  if (state_ != ConnectionState::kConnecting || !cause_.ok()) return;
  keepalive_.Start(env_.options, Now(), traffic_->Activity());
  MoveTo(ConnectionState::kReady);
}

void Connection::Probe() {
  if (state_ > ConnectionState::kReady || !cause_.ok()) return;
  counters_->keepalive_probes.Add();
  traffic_->SendProbe();
}

bool Connection::AllowsPsn(size_t lane, Direction direction,
                           uint32_t psn) const {
  return retired_.Allows(lanes_[lane].qp->qp_num, direction, psn);
}

void Connection::Established() {
  if (set_up_ != SetUp::kActive || started_) return;
  if (owner_ != nullptr) owner_->PeerIsReady(*this);
  if (started_ || state_ < ConnectionState::kDraining) return;
  // Nobody is left to announce it, but the peer's sends are done all the same.
  started_ = true;
  traffic_->StartOrphaned();
}

void Connection::PathProven() {
  path_proven_ = true;
  if (owner_ != nullptr) owner_->Wake();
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

void Connection::HandleEvent(ibv_event_type type) {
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
      return registry_.Remove(id_);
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
  if (owner_ != nullptr) owner_->Wake();
}

void Connection::FinishPreparing() {
  port_.set_usable(true);
  std::vector<LaneQp> lanes;
  for (const QueuePairs::Lane& lane : qps_->lanes) {
    lanes.push_back({.qp = lane.qp, .cap = lane.granted});
  }
  const absl::Status posted = traffic_->Prepost(lanes);
  if (!posted.ok()) return Fail(Annotate(posted, Where()), FaultSide::kLocal);
  set_up_ = SetUp::kPrepared;
}

void Connection::StepReady() {
  if (!cause_.ok() || (closed() && *close_deadline_ <= Now())) {
    return StopTraffic();
  }
  if (closed()) {
    MoveTo(ConnectionState::kClosing);
    return traffic_->BeginClose();
  }
  if (!Reached(keepalive_.next_check())) return;
  const Keepalive::Verdict verdict =
      keepalive_.Check(env_.options, Now(), traffic_->Activity());
  WakeAt(keepalive_.next_check());
  if (verdict == Keepalive::Verdict::kProbe) Probe();
  if (verdict == Keepalive::Verdict::kDead) {
    Fail(absl::UnavailableError(absl::StrCat(
             "a keepalive probe had no answer in ",
             absl::FormatDuration(env_.options.keepalive_timeout))),
         FaultSide::kPeer);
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
  if (state_ == ConnectionState::kDraining) registry_.NoteDrained();
  state_ = state;
  // The owner goes first, since it may ask for the QPs to be re-armed.
  if (owner_ != nullptr) owner_->Wake();
  Wake();
}

void Connection::Call(WorkKind kind, absl::Status (QueuePairs::*method)()) {
  result_ = std::make_shared<absl::Status>();
  RunBlocking(kind, [qps = qps_, method, result = result_] {
    *result = ((*qps).*method)();
  });
}

std::optional<absl::Status> Connection::TakeResult() {
  if (blocked() || result_ == nullptr) return std::nullopt;
  if (set_up_ == SetUp::kPreparing) AdoptNewQps();
  return *std::exchange(result_, nullptr);
}

std::string Connection::Where() const {
  return absl::StrCat(device().name(), " port ", port_.number);
}

}  // namespace faultline::internal
