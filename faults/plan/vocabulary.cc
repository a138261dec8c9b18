#include "faults/plan/vocabulary.h"

#include <array>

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
    Named(Noun::kBefore, "before"),         Named(Noun::kAfter, "after"),
};

constexpr std::array kWcFields = {
    Named(WcField::kWrId, "wr_id"),       Named(WcField::kOpcode, "opcode"),
    Named(WcField::kWcFlags, "wc_flags"), Named(WcField::kByteLen, "byte_len"),
    Named(WcField::kImmData, "imm_data"), Named(WcField::kQpNum, "qp_num"),
};

constexpr std::array kQueues = {Named(kSendQueue, "send"),
                                Named(kRecvQueue, "recv")};

constexpr auto kPacketKinds = std::to_array<absl::string_view>(
    {"request", "response", "ack", "nak", "rnr_nak", "data"});
constexpr auto kBootstrapKinds =
    std::to_array<absl::string_view>({"connect", "request", "reply"});
constexpr std::array kCompletionKinds = {kUnsignaled};
constexpr std::array kCmEventKinds = {kSynchronous};
constexpr auto kFindingKinds = std::to_array<absl::string_view>(
    {"crash", "hang", "leak", "use-after-destroy", "unacked-event",
     "dma-after-free", "buffer-in-flight", "cq-overrun", "stale-packet",
     "invariant"});

}  // namespace

constinit const NameTable kNounNames("", kNouns);
constinit const NameTable kWcFieldNames("", kWcFields);
constinit const NameTable kQueueNames("", kQueues);

bool NumberSyntax::Allows(int64_t number) const {
  return (number >= least && number <= most) ||
         (names != nullptr && !names->Find(static_cast<int>(number)).empty());
}

absl::Span<const absl::string_view> KindsOf(Noun noun) {
  switch (noun) {
    case Noun::kPacket:
      return kPacketKinds;
    case Noun::kBootstrap:
      return kBootstrapKinds;
    case Noun::kCompletion:
      return kCompletionKinds;
    case Noun::kCmEvent:
      return kCmEventKinds;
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
