// The libibverbs ABI over any verbs table.
//
// :abi defines every public function of libibverbs under its C name, and any
// thread may call them if the table allows it. The handles that callers get are
// the table's own, with the pointers that verbs.h's inline functions go through
// filled in after the table returns them (see operations.h).
#ifndef FAULTLINE_VERBS_SIM_ABI_TABLE_H_
#define FAULTLINE_VERBS_SIM_ABI_TABLE_H_

#include "transport/verbs/verbs.h"

namespace faultline::abi {

// Whoever links the ABI defines this: the table for a call about `handle`. That
// is null for a call about no object, and otherwise the caller's own pointer,
// which may be wild. Must preserve errno.
Verbs& TableFor(const void* handle);

}  // namespace faultline::abi

#endif  // FAULTLINE_VERBS_SIM_ABI_TABLE_H_
