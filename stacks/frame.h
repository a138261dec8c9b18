// One frame of a stack, in the terms of the source.
#ifndef FAULTLINE_STACKS_FRAME_H_
#define FAULTLINE_STACKS_FRAME_H_

#include <cstdint>
#include <string>

namespace faultline::stacks {

struct Frame {
  // "store.c:12"; without debug information, "store+0x11e9".
  std::string Place() const;
  // "Open at src/store.c:12", or as much of that as is known.
  std::string ToString() const;

  std::string function = {};  // With its scopes, and without its parameters.
  std::string file = {};
  int line = 0;
  int function_line = 0;  // Where the function starts.
  std::string module = {};
  uint64_t offset = 0;  // As addr2line takes it.
};

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_FRAME_H_
