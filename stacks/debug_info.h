// Symbols and lines, from elfutils' libdw.
#ifndef FAULTLINE_STACKS_DEBUG_INFO_H_
#define FAULTLINE_STACKS_DEBUG_INFO_H_

#include <vector>

#include "stacks/frame.h"
#include "stacks/stack_table.h"

namespace faultline::stacks {

// The function at `address`, after any that were inlined into it there. Never
// empty. Any thread may call. A module is read once, and the result lasts as
// long as the process.
const std::vector<Frame>& FramesAt(const Address& address);

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_DEBUG_INFO_H_
