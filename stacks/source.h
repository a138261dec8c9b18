// The source files that frames name.
#ifndef FAULTLINE_STACKS_SOURCE_H_
#define FAULTLINE_STACKS_SOURCE_H_

#include <string>
#include <vector>

namespace faultline::stacks {

// Line N is at index N - 1. Empty if the file is not there. A relative path is
// also tried in the workspace of `bazel run`. One thread at a time may call.
const std::vector<std::string>& SourceLines(const std::string& path);

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_SOURCE_H_
