// A verbs object of the simulator, as tests and faults see it.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_OBJECT_INFO_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_OBJECT_INFO_H_

#include <cstdint>
#include <string>

#include "transport/verbs/handle_kind.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/origin.h"

namespace faultline::sim {

using ObjectKind = internal::HandleKind;

// Which of a process's objects are reported when it ends.
enum class LeakCheck : uint8_t { kNone, kRefusedDestroys, kAll };

struct ObjectInfo {
  ObjectKind kind = ObjectKind::kContext;
  int ordinal = 0;   // The K of qpK.
  std::string name;  // "client/qp2"
  std::string host;
  const void* handle = nullptr;  // The ibv_qp*, ibv_cq*, ...
};

// An object that a process holds, and could be blamed for.
struct HeldObject {
  Origin made;
  // Says which it is. Its message only describes it.
  Finding leak;
  const void* handle = nullptr;  // Of a verbs object.
};

// Why a verb was refused, or a request failed, in words.
struct RefusalText {
  std::string what;  // "destroy_cq on client/cq1 gave EBUSY", or a QP's name.
  std::string reason;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_OBJECT_INFO_H_
