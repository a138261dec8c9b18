#include "faults/trace/call_player.h"

#include <arpa/inet.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <tuple>
#include <type_traits>

#include "transport/verbs/names.h"
#include "transport/verbs/recorder/qp_attribute_fields.h"
#include "transport/verbs/verb_traits.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::faults {
namespace {

// A larger region is replayed at this size.
constexpr size_t kMaxRegionBytes = size_t{1} << 30;
constexpr uint32_t kAnyQkey = 0x11111111;

// A trace may hold a number that the enum lacks, as the program's call did.
template <typename Enum>
void PutNumber(Enum& field, int number) {
  static_assert(sizeof(Enum) == sizeof(number));
  std::memcpy(&field, &number, sizeof(number));
}

}  // namespace

// Rebuilds the arguments of one call, and makes it.
class CallPlayer::OneCall {
 public:
  OneCall(CallPlayer& player, const RecordedCall& call, sim::Host& host)
      : player_(player), call_(call), host_(host), verbs_(host.verbs()) {}

  std::optional<int> Play() {
    if (call_.verb == Verb::kOpenDevice) {
      if (call_.made == nullptr) return std::nullopt;
      return OpenDevice();
    }
    if (!HasTwins()) return std::nullopt;
    switch (internal::TraitsOf(call_.verb).role) {
      case internal::VerbRole::kCreate:
      case internal::VerbRole::kModify:
      case internal::VerbRole::kDestroy:
        return PlaySetUp();
      case internal::VerbRole::kDataPath:
        return PlayPost();
      case internal::VerbRole::kQuery:
      case internal::VerbRole::kOther:
        break;
    }
    return std::nullopt;
  }

 private:
  // `key` is by default the name of the handle's kind.
  template <typename Handle>
  Handle Twin(
      absl::string_view key = internal::KindName(internal::kKindOf<Handle>)) {
    const RecordedObject* object =
        player_.recording_.ObjectIn(*call_.begin, key);
    if (object == nullptr || !object->is(internal::kKindOf<Handle>))
      return nullptr;
    return static_cast<Handle>(player_.twins_[object->index]);
  }

  ibv_pd* pd() { return Twin<ibv_pd*>(); }
  ibv_qp* qp() { return Twin<ibv_qp*>(); }

  // A recorded number, cut to the size of the field that it came from.
  template <typename Integer = int>
  Integer Number(absl::string_view key) const {
    return static_cast<Integer>(call_.begin->Number(key));
  }

  template <typename Result>
  int Outcome(Result result) {
    if constexpr (std::is_pointer_v<Result>) {
      if (call_.made != nullptr) player_.twins_[call_.made->index] = result;
    }
    return ErrnoOf(call_.verb, result);
  }

  bool HasTwins() {
    if (call_.subject == nullptr) return false;
    for (const TraceField& field : call_.begin->fields()) {
      const RecordedObject* object =
          player_.recording_.ObjectIn(*call_.begin, field.key);
      if (object != nullptr && player_.twins_[object->index] == nullptr)
        return false;
    }
    return true;
  }

  // For a verb that takes only objects and numbers, which the trace has under
  // their own names.
  template <typename Result, typename... Parameters>
  std::optional<int> PlayPlainly(Result (Verbs::*method)(Parameters...),
                                 internal::ArgumentNames names) {
    if constexpr (!std::is_void_v<Result> &&
                  ((internal::kIsHandle<Parameters> ||
                    std::is_integral_v<Parameters>) &&
                   ...)) {
      [[maybe_unused]] const auto next = [&]<typename Parameter>() {
        const absl::string_view name = names.Next();
        if constexpr (internal::kIsHandle<Parameter>) {
          return Twin<Parameter>();
        } else {
          return Number<Parameter>(name);
        }
      };
      // Braces evaluate from left to right.
      return Outcome(std::apply(
          method,
          std::tuple{&verbs_, next.template operator()<Parameters>()...}));
    }
    return std::nullopt;
  }

  std::optional<int> PlaySetUp() {
    switch (call_.family()) {
      case Verb::kRegMr:
        return RegisterMemory();
      case Verb::kAllocMw:
        return Outcome(verbs_.AllocMw(pd(), Number("type") == IBV_MW_TYPE_2
                                                ? IBV_MW_TYPE_2
                                                : IBV_MW_TYPE_1));
      case Verb::kCreateCq:
        // The stand-in may have fewer vectors than a device that accepted this.
        return Outcome(
            verbs_.CreateCq(Twin<ibv_context*>(), Number("cqe"), nullptr,
                            Twin<ibv_comp_channel*>(),
                            call_.succeeded() ? 0 : Number("comp_vector")));
      case Verb::kCreateSrq: {
        ibv_srq_init_attr attr = {
            .attr = {Number<uint32_t>("max_wr"), Number<uint32_t>("max_sge")}};
        return Outcome(verbs_.CreateSrq(pd(), &attr));
      }
      case Verb::kCreateQp:
        return CreateQp();
      case Verb::kCreateAh: {
        ibv_ah_attr address = Address();
        return Outcome(verbs_.CreateAh(pd(), &address));
      }
      case Verb::kModifyQp:
        return ModifyQp();
      case Verb::kModifySrq: {
        ibv_srq_attr attr = {.max_wr = Number<uint32_t>("max_wr"),
                             .srq_limit = Number<uint32_t>("srq_limit")};
        return Outcome(
            verbs_.ModifySrq(Twin<ibv_srq*>(), &attr, Number("mask")));
      }
      case Verb::kAttachMcast:
      case Verb::kDetachMcast: {
        const ibv_gid gid = RecordedGid();
        const auto lid = Number<uint16_t>("dlid");
        return Outcome(call_.verb == Verb::kAttachMcast
                           ? verbs_.AttachMcast(qp(), &gid, lid)
                           : verbs_.DetachMcast(qp(), &gid, lid));
      }
      default:
        break;
    }
#define FAULTLINE_PLAY(Method, name, family, convention, Result, params, args) \
  if (call_.verb == Verb::k##Method) {                                         \
    return PlayPlainly(&Verbs::Method, internal::ArgumentNames(#args));        \
  }
    FAULTLINE_VERB_LIST(FAULTLINE_PLAY)
#undef FAULTLINE_PLAY
    return std::nullopt;
  }

  // Traffic is not replayed. An empty request is posted only to ask why a post
  // failed, or to show a post on a destroyed QP.
  std::optional<int> PlayPost() {
    const bool alive = call_.subject->AliveAt(call_.last_line());
    const int state = call_.subject->StateAt(*call_.begin);
    if (alive && (call_.succeeded() || state == IBV_QPS_RTS))
      return std::nullopt;
    if (call_.family() == Verb::kPostSend) {
      ibv_send_wr request = {.opcode = IBV_WR_SEND};
      ibv_send_wr* bad = nullptr;
      return Outcome(verbs_.PostSend(qp(), &request, &bad));
    }
    if (call_.verb != Verb::kPostRecv) return std::nullopt;
    ibv_recv_wr request = {};
    ibv_recv_wr* bad = nullptr;
    return Outcome(verbs_.PostRecv(qp(), &request, &bad));
  }

  int OpenDevice() {
    const std::string name = player_.replay_device_.DeviceOf(*call_.made);
    int count = 0;
    ibv_device** list = verbs_.GetDeviceList(&count);
    if (list == nullptr) return ENODEV;
    int error = ENODEV;
    for (int i = 0; i < count; ++i) {
      if (name == list[i]->name) error = Outcome(verbs_.OpenDevice(list[i]));
    }
    verbs_.FreeDeviceList(list);
    return error;
  }

  int RegisterMemory() {
    const size_t length =
        std::min(Number<size_t>("length"), player_.memory_bytes_);
    // Paging changes nothing about set-up and teardown, and is not simulated.
    const int ignored =
        call_.succeeded() ? IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB : 0;
    return Outcome(verbs_.RegMr(pd(), player_.memory_, length,
                                Number("access") & ~ignored));
  }

  int CreateQp() {
    ibv_qp_init_attr attr = {.send_cq = Twin<ibv_cq*>("send_cq"),
                             .recv_cq = Twin<ibv_cq*>("recv_cq"),
                             .srq = Twin<ibv_srq*>(),
                             .cap = {Number<uint32_t>("max_send_wr"),
                                     Number<uint32_t>("max_recv_wr"),
                                     Number<uint32_t>("max_send_sge"),
                                     Number<uint32_t>("max_recv_sge"),
                                     Number<uint32_t>("max_inline_data")},
                             .sq_sig_all = Number("sq_sig_all")};
    PutNumber(attr.qp_type,
              call_.begin->Named("type", kQpTypeNames).value_or(0));
    return Outcome(verbs_.CreateQp(pd(), &attr));
  }

  int ModifyQp() {
    ibv_qp_attr attr = {.qkey = kAnyQkey};
    PutNumber(attr.qp_state,
              call_.begin->Named("to", kQpStateNames).value_or(0));
    for (const internal::QpAttributeField& field :
         internal::kQpAttributeFields) {
      field.Set(attr, call_.begin->Number(field.key));
    }
    if ((Number("mask") & IBV_QP_AV) != 0) attr.ah_attr = Address();
    return Outcome(verbs_.ModifyQp(qp(), &attr, Number("mask")));
  }

  ibv_gid RecordedGid() const {
    ibv_gid gid = {};
    inet_pton(AF_INET6, std::string(call_.begin->Text("dgid")).c_str(),
              gid.raw);
    return gid;
  }

  // The recorded GIDs, LIDs and GID indexes belong to another network.
  ibv_ah_attr Address() {
    ibv_ah_attr address = {.grh = {.dgid = RecordedGid(),
                                   .hop_limit = Number<uint8_t>("hop_limit")},
                           .dlid = Number<uint16_t>("dlid"),
                           .sl = Number<uint8_t>("sl"),
                           .is_global = Number<uint8_t>("is_global"),
                           .port_num = Number<uint8_t>("ah_port")};
    sim::Fabric& fabric = FabricOf(player_.peer_.world());
    const std::string device = player_.replay_device_.DeviceOf(*call_.subject);
    for (const sim::PortInfo& port : fabric.Ports(host_.id())) {
      if (port.device == device && port.port == address.port_num) {
        address.grh.sgid_index = static_cast<uint8_t>(port.gid_index);
      }
    }
    const bool is_multicast = address.grh.dgid.raw[0] == 0xff;
    const std::vector<sim::PortInfo> far = fabric.Ports(player_.peer_.id());
    if (!is_multicast && !far.empty()) {
      address.grh.dgid = far.front().gid;
      if (far.front().lid != 0) address.dlid = far.front().lid;
    }
    return address;
  }

  CallPlayer& player_;
  const RecordedCall& call_;
  sim::Host& host_;
  Verbs& verbs_;
};

CallPlayer::CallPlayer(const Recording& recording,
                       const ReplayDevice& replay_device, sim::Host& peer)
    : recording_(recording),
      replay_device_(replay_device),
      peer_(peer),
      twins_(recording.objects().size()) {
  for (size_t bytes = kMaxRegionBytes; bytes >= 4096; bytes /= 2) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) continue;
    memory_ = memory;
    memory_bytes_ = bytes;
    break;
  }
}

CallPlayer::~CallPlayer() {
  if (memory_ != nullptr) munmap(memory_, memory_bytes_);
}

std::optional<int> CallPlayer::Play(const RecordedCall& call, sim::Host& host) {
  return OneCall(*this, call, host).Play();
}

void CallPlayer::FailQp(const RecordedObject& qp, sim::Host& host) {
  if (twins_[qp.index] == nullptr) return;
  ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
  host.verbs().ModifyQp(static_cast<ibv_qp*>(twins_[qp.index]), &attr,
                        IBV_QP_STATE);
}

}  // namespace faultline::faults
