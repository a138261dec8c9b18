// A verbs object of the simulator, as tests and faults see it.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_OBJECT_INFO_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_OBJECT_INFO_H_

#include <string>

#include "transport/verbs/handle_kind.h"

namespace faultline::sim {

using ObjectKind = internal::HandleKind;

struct ObjectInfo {
  ObjectKind kind = ObjectKind::kContext;
  int ordinal = 0;   // The K of qpK.
  std::string name;  // "client/qp2"
  std::string host;
  const void* handle = nullptr;  // The ibv_qp*, ibv_cq*, ...
};

// Why a verb was refused, or a request failed, in words.
struct RefusalText {
  std::string what;  // "destroy_cq on client/cq1 gave EBUSY", or a QP's name.
  std::string reason;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_OBJECT_INFO_H_
