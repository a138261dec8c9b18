#include "faults/search/catalog.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "faults/plan/errnos.h"
#include "faults/plan/format.h"

namespace faultline::faults {
namespace {

// Long enough for everything else that is ready to happen first.
constexpr absl::Duration kBriefDelay = absl::Milliseconds(1);
// Beyond the usual acknowledgement timeout of 67 ms, so that the late packet
// arrives after its retransmission.
constexpr absl::Duration kPacketDelay = absl::Milliseconds(100);
// Beyond most callers' patience.
constexpr absl::Duration kLongDelay = absl::Seconds(2);
// Within the retry budget of an RC QP.
constexpr absl::Duration kOutage = absl::Milliseconds(10);

Effect DelayOf(absl::Duration delay) {
  return {.action = Action::kDelay, .delay = delay};
}

bool ActsOnWorld(Action action) {
  return action == Action::kPortDown || action == Action::kGidChange ||
         action == Action::kDeviceFatal || action == Action::kCrash ||
         action == Action::kPartition;
}

// Whether the call goes to the kernel and waits there for a device or a peer.
bool MayBlock(Where where) {
  if (where.noun == Noun::kCmCall) return false;
  return IsDestroy(where.verb) || where.verb == Verb::kModifyQp ||
         where.verb == Verb::kRegMr;
}

// Whether it matters what the NIC and the peer do just before this call.
bool RacesWithTraffic(Where where) {
  if (where.noun == Noun::kCmCall) return true;
  switch (InfoOf(where.verb).family) {
    case Verb::kCreateQp:
    case Verb::kModifyQp:
    case Verb::kDestroyQp:
    case Verb::kDestroyCq:
    case Verb::kDeregMr:
    case Verb::kReqNotifyCq:
    case Verb::kBindMw:
    case Verb::kPostSend:
    case Verb::kPostRecv:
    case Verb::kPostSrqRecv:
      return true;
    default:
      return false;
  }
}

class FaultList {
 public:
  FaultList(const Site& site, FaultKinds kinds) : site_(site), kinds_(kinds) {}

  std::vector<Fault> Build() && {
    switch (site_.stage) {
      case FaultStage::kCall:
        AddCallErrors();
        AddCallStalls();
        if (RacesWithTraffic(site_.rule.where)) AddWorldActions();
        break;
      case FaultStage::kExecution:
        AddStatuses();
        break;
      case FaultStage::kLanding:
        Once(DelayOf(kBriefDelay));
        Once(DelayOf(kLongDelay));
        break;
      case FaultStage::kPoll:
        Once({.action = Action::kDrop});
        Once({.action = Action::kDuplicate});
        AddLies();
        break;
      case FaultStage::kEvent:
      case FaultStage::kCmEvent:
        Once({.action = Action::kDrop});
        Once(DelayOf(kBriefDelay));
        Once(DelayOf(kLongDelay));
        break;
      case FaultStage::kPacket:
        OnceAndLasting({.action = Action::kDrop});
        Once(DelayOf(kPacketDelay));
        Once({.action = Action::kDuplicate});
        AddWorldActions();
        break;
      case FaultStage::kBootstrap:
        AddBootstrapFaults();
        break;
      case FaultStage::kPoint:
        OnceAndLasting({.action = Action::kFail});
        break;
      case FaultStage::kFinding:
      case FaultStage::kTime:
        break;
    }
    return std::move(faults_);
  }

 private:
  void Add(Fault fault) {
    const FaultKind kind =
        *KindOf({.where = site_.rule.where, .effect = fault.effect});
    if (!kinds_.Has(kind)) return;
    fault.kind = kind;
    fault.rank = ranks_[static_cast<size_t>(kind)]++;
    if (fault.label.empty()) fault.label = FormatEffect(fault.effect);
    faults_.push_back(std::move(fault));
  }
  void Once(const Effect& effect) { Add({.effect = effect}); }
  void OnceAndLasting(const Effect& effect) {
    Once(effect);
    Add({.effect = effect, .lasting = true});
  }

  void AddCallErrors() {
    const absl::Span<const int> errors = ErrnosOf(site_.rule.where);
    for (size_t i = 0; i < errors.size(); ++i) {
      Effect effect = Effect::Errno(errors[i]);
      OnceAndLasting(effect);
      if (i == 0 && site_.chain_length > 1) {
        effect.accept = 1;
        Once(effect);
      }
    }
  }

  void AddCallStalls() {
    const Where where = site_.rule.where;
    if (RacesWithTraffic(where)) Once(DelayOf(kBriefDelay));
    if (MayBlock(where)) {
      Once(DelayOf(kLongDelay));
      Once({.action = Action::kHang});
    }
    if (where == Verb::kModifyQp && site_.rule.select.to == IBV_QPS_ERR) {
      OnceAndLasting({.action = Action::kIgnore});
    }
  }

  void AddStatuses() {
    const Selectors& select = site_.rule.select;
    for (const int status : StatusesOf(select.queue, select.opcode)) {
      OnceAndLasting({.action = Action::kStatus, .status = status});
    }
  }

  // Only in the fields that this completion defines.
  void AddLies() {
    const Selectors& select = site_.rule.select;
    std::vector<WcField> fields = {WcField::kWrId, WcField::kOpcode,
                                   WcField::kQpNum, WcField::kWcFlags};
    if (select.queue == kRecvQueue || select.opcode == IBV_WC_RDMA_READ) {
      fields.push_back(WcField::kByteLen);
    }
    if (select.queue == kRecvQueue) fields.push_back(WcField::kImmData);
    for (const Lie lie : {Lie::kPlausible, Lie::kWild}) {
      for (const WcField field : fields) {
        Effect effect = {.action = Action::kCorrupt, .field = field};
        std::string label = FormatEffect(effect);
        effect.lie = lie;
        Add({.label = std::move(label), .effect = effect});
      }
    }
  }

  void AddBootstrapFaults() {
    const bool connecting = site_.rule.select.kind == "connect";
    OnceAndLasting({.action = connecting ? Action::kRefuse : Action::kCut});
    Once(DelayOf(kBriefDelay));
    Once(DelayOf(kLongDelay));
  }

  void AddWorldActions() {
    Once({.action = Action::kPortDown});
    Add({.label = "port_down, up",
         .effect = {.action = Action::kPortDown},
         .undo = Action::kPortUp});
    Once({.action = Action::kGidChange});
    Once({.action = Action::kDeviceFatal});
    Add({.label = "device_fatal, back",
         .effect = {.action = Action::kDeviceFatal},
         .undo = Action::kDeviceBack});
    Once({.action = Action::kCrash});
    if (site_.peer.empty() || site_.peer == site_.rule.select.host) return;
    const Effect partition = {.action = Action::kPartition, .peer = site_.peer};
    Add({.label = "partition", .effect = partition});
    Add({.label = "partition, heal",
         .effect = partition,
         .undo = Action::kHeal});
  }

  const Site& site_;
  const FaultKinds kinds_;
  std::array<uint32_t, kFaultKindCount> ranks_ = {};
  std::vector<Fault> faults_;
};

std::string UnusedMomentName(const Plan& plan) {
  for (int number = 1;; ++number) {
    std::string name = number == 1 ? "step" : absl::StrCat("step", number);
    bool used = false;
    for (const Rule& rule : plan.rules) used = used || rule.name == name;
    if (!used) return name;
  }
}

FaultKind KindOfCallFault(const Effect& effect) {
  if (effect.error != 0) return FaultKind::kCallError;
  if (effect.action == Action::kHang) return FaultKind::kCallHang;
  if (effect.action == Action::kIgnore) return FaultKind::kCallIgnored;
  return FaultKind::kCallDelay;
}

FaultKind KindOfCompletionFault(Action action) {
  switch (action) {
    case Action::kStatus:
      return FaultKind::kCompletionError;
    case Action::kCorrupt:
      return FaultKind::kCompletionLie;
    case Action::kDrop:
      return FaultKind::kCompletionDrop;
    case Action::kDuplicate:
      return FaultKind::kCompletionDuplicate;
    default:
      return FaultKind::kCompletionDelay;
  }
}

}  // namespace

std::vector<Fault> FaultsAt(const Site& site, FaultKinds kinds) {
  return FaultList(site, kinds).Build();
}

void AddFault(const Site& site, uint64_t nth, const Fault& fault, Plan& plan) {
  Rule hit = site.rule;
  hit.schedule = fault.lasting ? Schedule::From(nth) : Schedule::Nth(nth);
  if (!ActsOnWorld(fault.effect.action)) {
    hit.effect = fault.effect;
    plan.rules.push_back(std::move(hit));
    return;
  }
  // A named moment, unlike a time, still means this step after the code or the
  // profile has changed.
  hit.name = UnusedMomentName(plan);
  hit.effect = {};
  Rule action = {.where = Noun::kAt, .effect = fault.effect};
  action.at.name = hit.name;
  action.select.host = hit.select.host;
  plan.rules.push_back(std::move(hit));
  plan.rules.push_back(action);
  if (fault.undo.has_value()) {
    action.at.offset = kOutage;
    action.effect.action = *fault.undo;
    action.optional = true;  // The run may be over by then.
    plan.rules.push_back(std::move(action));
  }
}

std::optional<FaultKind> KindOf(const Rule& rule) {
  if (rule.expect) return std::nullopt;
  switch (rule.effect.action) {
    case Action::kPass:
    case Action::kPortUp:
    case Action::kDeviceBack:
    case Action::kHeal:
      return std::nullopt;
    case Action::kPortDown:
    case Action::kGidChange:
      return FaultKind::kPort;
    case Action::kPartition:
      return FaultKind::kPartition;
    case Action::kDeviceFatal:
      return FaultKind::kDevice;
    case Action::kCrash:
      return FaultKind::kHostCrash;
    default:
      break;
  }
  switch (rule.where.noun) {
    case Noun::kCompletion:
      return KindOfCompletionFault(rule.effect.action);
    case Noun::kEvent:
    case Noun::kCmEvent:
      return FaultKind::kEvent;
    case Noun::kPacket:
      return FaultKind::kPacket;
    case Noun::kBootstrap:
      return FaultKind::kBootstrap;
    case Noun::kPoint:
      return FaultKind::kPoint;
    default:
      return KindOfCallFault(rule.effect);
  }
}

}  // namespace faultline::faults
