#include "faults/plan/vocabulary.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include "absl/strings/match.h"
#include "transport/verbs/verbs.h"

namespace faultline::faults {
namespace {

template <typename Enum>
constexpr NameTable::Entry Named(Enum value, absl::string_view name) {
  return {static_cast<int>(value), name};
}

constexpr std::array kNouns = {
    Named(Noun::kCompletion, "completion"), Named(Noun::kEvent, "event"),
    Named(Noun::kCmEvent, "cm_event"),      Named(Noun::kPacket, "packet"),
    Named(Noun::kBootstrap, "bootstrap"),   Named(Noun::kPoint, "point"),
    Named(Noun::kFinding, "finding"),       Named(Noun::kAt, "at"),
};

constexpr std::array kWcFields = {
    Named(WcField::kWrId, "wr_id"),       Named(WcField::kOpcode, "opcode"),
    Named(WcField::kWcFlags, "wc_flags"), Named(WcField::kByteLen, "byte_len"),
    Named(WcField::kImmData, "imm_data"), Named(WcField::kQpNum, "qp_num"),
};

constexpr std::array kQueues = {Named(kSendQueue, "send"),
                                Named(kRecvQueue, "recv")};
constexpr NameTable kQueueNames("", kQueues);

// What a verb takes or makes, worked out from its signature.
struct Subjects {
  bool qp;
  bool cq;
  bool mr;
  bool device;
  bool makes;  // It returns a pointer.
};

template <typename Handle, typename... Types>
constexpr bool kAmong = std::disjunction_v<std::is_same<Handle*, Types>...>;

template <typename Result, typename... Args>
constexpr Subjects SubjectsFrom(Result (Verbs::* /*method*/)(Args...)) {
  return {.qp = kAmong<ibv_qp, Result, Args...>,
          .cq = kAmong<ibv_cq, Result, Args...> ||
                kAmong<ibv_cq_ex, Result, Args...>,
          .mr = kAmong<ibv_mr, Result, Args...>,
          .device = sizeof...(Args) > 0 && !kAmong<int, Args...> &&
                    !kAmong<ibv_device*, Args...> &&
                    !kAmong<ibv_async_event, Args...>,
          .makes = std::is_pointer_v<Result>};
}

constexpr std::array kSubjects = {
#define FAULTLINE_SUBJECTS(Method, ...) SubjectsFrom(&Verbs::Method),
    FAULTLINE_VERB_LIST(FAULTLINE_SUBJECTS)
#undef FAULTLINE_SUBJECTS
};

Subjects SubjectsOf(Where where) {
  return where.noun == Noun::kVerb ? kSubjects[static_cast<size_t>(where.verb)]
                                   : Subjects{};
}

template <Noun... kChoices>
bool IsNoun(Where where) {
  return ((where.noun == kChoices) || ...);
}

template <Verb... kFamilies>
bool IsVerb(Where where) {
  return where.noun == Noun::kVerb &&
         ((InfoOf(where.verb).family == kFamilies) || ...);
}

bool Anywhere(Where /*where*/) { return true; }

bool HasProcess(Where where) {
  return !IsNoun<Noun::kBootstrap, Noun::kFinding>(where);
}

bool HasQp(Where where) {
  return SubjectsOf(where).qp ||
         IsNoun<Noun::kCompletion, Noun::kEvent, Noun::kPacket>(where);
}

// A QP that is being made has no state, port or peer yet.
bool HasLiveQp(Where where) {
  return HasQp(where) && !IsVerb<Verb::kCreateQp>(where);
}

bool HasDevice(Where where) {
  return SubjectsOf(where).device || HasQp(where) ||
         IsVerb<Verb::kGetAsyncEvent>(where) || where.noun == Noun::kAt;
}

bool HasPort(Where where) {
  return HasLiveQp(where) || where.noun == Noun::kAt ||
         IsVerb<Verb::kQueryPort, Verb::kQueryGid, Verb::kQueryPkey,
                Verb::kCreateAh>(where);
}

bool HasPeer(Where where) {
  return HasLiveQp(where) || IsVerb<Verb::kCreateAh>(where) ||
         IsNoun<Noun::kBootstrap, Noun::kCmCall, Noun::kCmEvent>(where);
}

bool HasCq(Where where) {
  return SubjectsOf(where).cq || IsNoun<Noun::kCompletion, Noun::kEvent>(where);
}

bool HasMr(Where where) { return SubjectsOf(where).mr; }

bool HasOpcode(Where where) {
  return IsVerb<Verb::kPostSend>(where) ||
         IsNoun<Noun::kCompletion, Noun::kPacket>(where);
}

bool HasKind(Where where) { return !KindsOf(where.noun).empty(); }

bool HasType(Where where) {
  return SubjectsOf(where).qp || IsNoun<Noun::kEvent, Noun::kCmEvent>(where);
}

const NameTable* NoNames(Where /*where*/) { return nullptr; }
const NameTable* StateNames(Where /*where*/) { return &kQpStateNames; }
const NameTable* QueueNames(Where /*where*/) { return &kQueueNames; }

const NameTable* OpcodeNames(Where where) {
  return where.noun == Noun::kCompletion ? &kWcOpcodeNames : &kWrOpcodeNames;
}

const NameTable* TypeNames(Where where) {
  if (where.noun == Noun::kEvent) return &kEventNames;
  return where.noun == Noun::kCmEvent ? &kCmEventNames : &kQpTypeNames;
}

constexpr auto kSelectors = std::to_array<SelectorInfo>({
    {"host", &Selectors::host, nullptr, Anywhere, NoNames},
    {"process", &Selectors::process, nullptr, HasProcess, NoNames},
    {"dev", &Selectors::dev, nullptr, HasDevice, NoNames},
    {"port", nullptr, &Selectors::port, HasPort, NoNames},
    {"qp", nullptr, &Selectors::qp, HasQp, NoNames},
    {"cq", nullptr, &Selectors::cq, HasCq, NoNames},
    {"mr", nullptr, &Selectors::mr, HasMr, NoNames},
    {"from", nullptr, &Selectors::from, IsVerb<Verb::kModifyQp>, StateNames},
    {"to", nullptr, &Selectors::to, IsVerb<Verb::kModifyQp>, StateNames},
    {"state", nullptr, &Selectors::state, HasLiveQp, StateNames},
    {"queue", nullptr, &Selectors::queue, IsNoun<Noun::kCompletion>,
     QueueNames},
    {"opcode", nullptr, &Selectors::opcode, HasOpcode, OpcodeNames},
    {"kind", &Selectors::kind, nullptr, HasKind, NoNames},
    {"type", nullptr, &Selectors::type, HasType, TypeNames},
    {"name", &Selectors::name, nullptr, IsNoun<Noun::kPoint>, NoNames},
    {"peer", &Selectors::peer, nullptr, HasPeer, NoNames},
});

bool CanFail(Where where) {
  return where.noun == Noun::kCmCall ||
         (where.noun == Noun::kVerb &&
          InfoOf(where.verb).convention != FailureConvention::kNever);
}

bool CanHang(Where where) {
  return where.is_call() || where.noun == Noun::kPoint;
}

// A call that must hand something back cannot succeed by doing nothing.
bool CanIgnore(Where where) {
  if (where.noun == Noun::kCmCall) {
    const absl::string_view name =
        kCmCallNames.Find(static_cast<int>(where.cm_call));
    return !absl::StartsWith(name, "rdma_create_") &&
           !absl::StartsWith(name, "rdma_get") &&
           where.cm_call != CmCall::kInitQpAttr;
  }
  if (where.noun != Noun::kVerb) return false;
  const absl::string_view name = InfoOf(where.verb).name;
  return !SubjectsOf(where).makes && !absl::StartsWith(name, "get_") &&
         !absl::StartsWith(name, "query_");
}

bool CanDelay(Where where) { return !IsNoun<Noun::kAt, Noun::kFinding>(where); }

constexpr auto kIsMessage =
    IsNoun<Noun::kCompletion, Noun::kEvent, Noun::kCmEvent, Noun::kPacket>;
constexpr auto kIsAt = IsNoun<Noun::kAt>;

constexpr auto kActions = std::to_array<ActionInfo>({
    {Action::kPass, "pass", Anywhere},
    {Action::kErrno, "", CanFail},
    {Action::kHang, "hang", CanHang},
    {Action::kIgnore, "ignore", CanIgnore},
    {Action::kDelay, "delay", CanDelay},
    {Action::kStatus, "status=", IsNoun<Noun::kCompletion>},
    {Action::kCorrupt, "corrupt=", IsNoun<Noun::kCompletion>},
    {Action::kDrop, "drop", kIsMessage},
    {Action::kDuplicate, "duplicate", kIsMessage},
    {Action::kHold, "hold", IsNoun<Noun::kCompletion>},
    {Action::kBecome, "become", IsNoun<Noun::kCmEvent>},
    {Action::kCut, "cut", IsNoun<Noun::kBootstrap>},
    {Action::kRefuse, "refuse", IsNoun<Noun::kBootstrap>},
    {Action::kFail, "fail", IsNoun<Noun::kPoint>},
    {Action::kPortDown, "port_down", kIsAt},
    {Action::kPortUp, "port_up", kIsAt},
    {Action::kGidChange, "gid_change", kIsAt},
    {Action::kDeviceFatal, "device_fatal", kIsAt},
    {Action::kDeviceBack, "device_back", kIsAt},
    {Action::kCrash, "crash", kIsAt},
    {Action::kPartition, "partition", kIsAt},
    {Action::kHeal, "heal", kIsAt},
});
static_assert(std::is_sorted(kActions.begin(), kActions.end(),
                             [](const ActionInfo& a, const ActionInfo& b) {
                               return a.action < b.action;
                             }) &&
                  kActions.size() == static_cast<size_t>(Action::kHeal) + 1,
              "InfoOf indexes kActions by Action");

constexpr auto kPacketKinds = std::to_array<absl::string_view>(
    {"request", "response", "ack", "nak", "rnr_nak", "data"});
constexpr auto kBootstrapKinds =
    std::to_array<absl::string_view>({"connect", "request", "reply"});
constexpr std::array kCompletionKinds = {kUnsignaled};
constexpr auto kFindingKinds = std::to_array<absl::string_view>(
    {"crash", "hang", "leak", "use-after-destroy", "unacked-event",
     "dma-after-free", "buffer-in-flight", "cq-overrun", "stale-packet",
     "invariant"});

}  // namespace

constinit const NameTable kNounNames("", kNouns);
constinit const NameTable kWcFieldNames("", kWcFields);

absl::Span<const SelectorInfo> AllSelectors() { return kSelectors; }

absl::Span<const ActionInfo> AllActions() { return kActions; }

const ActionInfo& InfoOf(Action action) {
  return kActions[static_cast<size_t>(action)];
}

absl::Span<const absl::string_view> KindsOf(Noun noun) {
  switch (noun) {
    case Noun::kPacket:
      return kPacketKinds;
    case Noun::kBootstrap:
      return kBootstrapKinds;
    case Noun::kCompletion:
      return kCompletionKinds;
    case Noun::kFinding:
      return kFindingKinds;
    default:
      return {};
  }
}

std::vector<absl::string_view> NamesIn(const NameTable& table) {
  std::vector<absl::string_view> names;
  names.reserve(table.entries().size());
  for (const NameTable::Entry& entry : table.entries()) {
    names.push_back(entry.name);
  }
  return names;
}

}  // namespace faultline::faults
