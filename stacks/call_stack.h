// A stack as a report shows it: the frames of the code under test.
#ifndef FAULTLINE_STACKS_CALL_STACK_H_
#define FAULTLINE_STACKS_CALL_STACK_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stacks/frame.h"

namespace faultline::stacks {

struct CallStack {
  // Indented lines; empty if there is no frame.
  std::string ToString() const;

  // Innermost first, without those of Faultline, the language's runtime, abseil
  // or GoogleTest. If that leaves none, the transport's are kept.
  std::vector<Frame> frames;
  // Where the first of those had gone, if that was neither a verb nor the
  // simulator: the library function that it called, such as abort, or the
  // innermost frame of the transport.
  std::optional<Frame> inside;
  // The simulator is linked into a stripped program, so the first of `frames`
  // may be its own.
  bool unfiltered = false;
};

// `addresses` is as in unwind.h. Reads the modules' files.
CallStack Symbolize(std::string_view addresses);

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_CALL_STACK_H_
