// The kinds of fault that a search tries, by which it is narrowed and counted.
#ifndef FAULTLINE_FAULTS_SEARCH_FAULT_KIND_H_
#define FAULTLINE_FAULTS_SEARCH_FAULT_KIND_H_

#include <cstdint>
#include <initializer_list>

#include "absl/strings/string_view.h"

namespace faultline::faults {

enum class FaultKind : uint8_t {
  kCallError,            // A verb fails with an errno.
  kCallDelay,            // A verb is slow, or its thread is descheduled.
  kCallHang,             // A verb that can block never returns.
  kCallIgnored,          // A move to ERR returns 0 and does nothing.
  kCompletionError,      // A request fails, and its QP with it.
  kCompletionLie,        // One field of a good completion is wrong.
  kCompletionDrop,       // A completion is lost; its data still lands.
  kCompletionDuplicate,  // A completion comes twice.
  kCompletionDelay,      // A completion is late, as are those behind it.
  kEvent,                // An asynchronous event is lost or late.
  kPacket,               // A packet is lost, late or comes twice.
  kBootstrap,            // The TCP side channel is slow, cut or refused.
  kPort,                 // A port goes down, flaps, or its GID moves.
  kPartition,            // One host cannot reach another.
  kDevice,               // A device dies.
  kHostCrash,            // A host stops, with every task on it.
  kPoint,                // A fault point of the scenario's own.
  kPause,       // A real thread is descheduled, before or after a call.
  kConnection,  // The connection manager is refused, or gets no answer.
  kKill,        // A process is killed, and may be started again.
};
inline constexpr int kFaultKindCount = static_cast<int>(FaultKind::kKill) + 1;

// "call error".
absl::string_view NameOf(FaultKind kind);

// Some faults are the work of a misbehaving driver alone: an ignored call, a
// lost event, a completion that is lost, repeated or wrong. A search tries them
// only if their kind is named, as it is by braces and by All() but not by
// Default(), or under --all-faults.
class FaultKinds {
 public:
  constexpr FaultKinds() = default;
  constexpr FaultKinds(std::initializer_list<FaultKind> kinds) {
    for (FaultKind kind : kinds) bits_ |= Bit(kind);
    named_ = bits_;
  }

  static constexpr FaultKinds All() {
    return FaultKinds(kAllBits, kAllBits, Raw{});
  }
  // Leaves out the two kinds that stop a task in its tracks, which only a
  // scenario written for them can pass.
  static constexpr FaultKinds Default() {
    return FaultKinds(kAllBits, 0, Raw{})
        .Without({FaultKind::kCallHang, FaultKind::kHostCrash});
  }

  constexpr FaultKinds With(FaultKinds other) const {
    return FaultKinds(bits_ | other.bits_, named_ | other.named_, Raw{});
  }
  constexpr FaultKinds Without(FaultKinds other) const {
    return FaultKinds(bits_ & ~other.bits_, named_ & ~other.bits_, Raw{});
  }
  constexpr bool Has(FaultKind kind) const { return (bits_ & Bit(kind)) != 0; }
  constexpr bool Names(FaultKind kind) const {
    return (named_ & Bit(kind)) != 0;
  }

 private:
  struct Raw {};
  static constexpr uint32_t kAllBits = (uint32_t{1} << kFaultKindCount) - 1;

  constexpr FaultKinds(uint32_t bits, uint32_t named, Raw)
      : bits_(bits), named_(named) {}
  static constexpr uint32_t Bit(FaultKind kind) {
    return uint32_t{1} << static_cast<int>(kind);
  }

  uint32_t bits_ = 0;
  uint32_t named_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_FAULT_KIND_H_
