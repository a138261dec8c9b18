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
  kPause,  // A real thread is descheduled, before or after a call.
};
inline constexpr int kFaultKindCount = static_cast<int>(FaultKind::kPause) + 1;

// "call error".
absl::string_view NameOf(FaultKind kind);

class FaultKinds {
 public:
  constexpr FaultKinds() = default;
  constexpr FaultKinds(std::initializer_list<FaultKind> kinds) {
    for (FaultKind kind : kinds) bits_ |= Bit(kind);
  }

  static constexpr FaultKinds All() {
    return FaultKinds((uint32_t{1} << kFaultKindCount) - 1, Raw{});
  }
  // Leaves out the two kinds that stop a task in its tracks, which only a
  // scenario written for them can pass.
  static constexpr FaultKinds Default() {
    return All().Without({FaultKind::kCallHang, FaultKind::kHostCrash});
  }

  constexpr FaultKinds With(FaultKinds other) const {
    return FaultKinds(bits_ | other.bits_, Raw{});
  }
  constexpr FaultKinds Without(FaultKinds other) const {
    return FaultKinds(bits_ & ~other.bits_, Raw{});
  }
  constexpr bool Has(FaultKind kind) const { return (bits_ & Bit(kind)) != 0; }

 private:
  struct Raw {};
  constexpr FaultKinds(uint32_t bits, Raw) : bits_(bits) {}
  static constexpr uint32_t Bit(FaultKind kind) {
    return uint32_t{1} << static_cast<int>(kind);
  }

  uint32_t bits_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_FAULT_KIND_H_
