// The words for libibverbs' numbers, as plans, traces and messages spell them.
#ifndef FAULTLINE_TRANSPORT_VERBS_NAMES_H_
#define FAULTLINE_TRANSPORT_VERBS_NAMES_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace faultline {

// The names of one enumeration, without their common prefix.
class NameTable {
 public:
  struct Entry {
    int value;
    absl::string_view name;
  };

  constexpr NameTable(absl::string_view prefix, absl::Span<const Entry> entries)
      : prefix_(prefix), entries_(entries) {}

  // The name of `value`; empty if it has none. Safe in a signal handler.
  absl::string_view Find(int value) const;
  // The name of `value`, or else its number.
  std::string Name(int value) const;
  // Reads a name in any letter case, with or without the prefix.
  std::optional<int> Parse(absl::string_view name) const;

  absl::Span<const Entry> entries() const { return entries_; }

 private:
  absl::string_view prefix_;
  absl::Span<const Entry> entries_;
};

extern const NameTable kErrnoNames;      // EBUSY
extern const NameTable kVerbNames;       // destroy_qp; the value is a Verb
extern const NameTable kQpStateNames;    // RTR
extern const NameTable kQpTypeNames;     // RC
extern const NameTable kQpAttrNames;     // PATH_MTU; the value is a mask bit
extern const NameTable kWcStatusNames;   // RETRY_EXC_ERR
extern const NameTable kWcOpcodeNames;   // RECV_RDMA_WITH_IMM
extern const NameTable kWrOpcodeNames;   // RDMA_WRITE_WITH_IMM
extern const NameTable kEventNames;      // QP_LAST_WQE_REACHED
extern const NameTable kPortStateNames;  // ACTIVE

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_NAMES_H_
